#include "image/extract.h"

#include <sys/stat.h>

#include "cli/inspect.h"

static int extract(struct image *image, const char *folder, struct error *error)
{
	AUTO(progress) progress = progress_start();

	umask(0); /* the modes are the image's */
	return extract_image(image, folder, progress, error);
}

static int run_extract(int argc, char **argv)
{
	AUTO_INSPECTION inspection = {0};
	AUTO(image) image = NULL;
	struct error error;
	int status = inspect_parse(&extract_command, TAKES_FOLDER, argc, argv, &inspection);

	if (status == EXIT_OK)
		status = inspect_open(&inspection, &image);
	if (status == EXIT_OK && extract(image, inspection.second_operand, &error) < 0)
		return command_fail(&error);
	return status;
}

const struct command extract_command = {
	.name = "extract",
	.summary = "unpack an image into a folder",
	.help = "Usage: stridefs extract [OPTION]... IMAGE DIR\n"
		"Unpack an image into DIR, with its modes, times, links and holes. IMAGE is a path or a URL.\n"
		"Nothing in DIR is replaced. Damaged files are named and left out. Devices and the\n"
		"set-id bits of files are left out too.\n\n" SETTINGS_HELP "\n"
		"Example:\n"
		"  stridefs extract imagenet.sqfs ~/imagenet\n",
	.run = run_extract,
};
