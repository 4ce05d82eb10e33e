#include "image/extract.h"

#include <sys/stat.h>

#include "cli/inspect.h"

static int extract(const struct inspection *inspection, struct image *image, struct error *error)
{
	AUTO(progress) progress = progress_start();

	umask(0); /* the modes are the image's */
	return extract_image(image, inspection->second_operand, inspection->memory_bytes, progress,
	                     error);
}

static int run_extract(int argc, char **argv)
{
	return inspect_run(&extract_command, TAKES_FOLDER, extract, argc, argv);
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
