#include "image/extract.h"

#include <sys/stat.h>

#include "cli/command.h"

static int extract(const struct arguments *arguments, struct error *error)
{
	const struct source_options *settings = &arguments->settings.mount.source;
	AUTO(image) image = NULL;
	int status = source_open_image(arguments->operands[0], settings, &image, error);

	if (status < 0)
		return status;

	AUTO(progress) progress = progress_start();

	umask(0); /* the modes are the image's */
	return extract_image(image, arguments->operands[1], settings->memory_bytes, progress,
	                     error);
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
	.takes_settings = true,
	.operands = {2, 2, "an image and a folder"},
	.run = extract,
};
