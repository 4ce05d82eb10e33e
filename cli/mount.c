#include "fs/mount.h"

#include "cli/command.h"

static int mount_main(const struct arguments *arguments, struct error *error)
{
	if (arguments->settings.mount.fuse == FUSE_NEVER)
		return error_say(
			error, -ENODEV,
			"cannot mount with fuse=no: only 'stridefs run' works without FUSE");
	return (command_option(arguments, 'f') ? mount_serve : mount_detached)(
		arguments->operands[0], arguments->operands[1], &arguments->settings.mount, error);
}

const struct command mount_command = {
	.name = "mount",
	.summary = "show an image, a folder or an S3 prefix as a fast folder",
	.help = "Usage: stridefs mount [OPTION]... IMAGE DIR\n"
		"       stridefs IMAGE DIR [-o KEY=VALUE,...]\n"
		"Mount IMAGE on DIR, and return once DIR is usable. IMAGE is a path,\n"
		"s3://BUCKET/KEY or an http(s) URL, or loose files: a folder or s3://BUCKET/PREFIX/.\n"
		"DIR is read-only without -o changes=FOLDER. The second form is the one for fstab.\n\n"
		"  -f, --foreground  serve in this process, until it is interrupted\n" SETTINGS_HELP
		"\nExample:\n"
		"  stridefs mount imagenet.sqfs /mnt/imagenet -o memory=8G\n",
	.letters = "f",
	.long_options = (const struct option[]){{"foreground", no_argument, NULL, 'f'}, {0}},
	.takes_settings = true,
	.operands = {2, 2, "an image and a folder"},
	.run = mount_main,
};
