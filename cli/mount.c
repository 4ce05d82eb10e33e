#include "fs/mount.h"

#include <getopt.h>

#include "cli/command.h"
#include "cli/settings.h"

static int mount_main(int argc, char **argv)
{
	static const struct option options[] = {{"foreground", no_argument, NULL, 'f'}, {0}};
	AUTO_SETTINGS settings = {0};
	bool foreground = false;
	struct error error;

	for (int option; (option = getopt_long(argc, argv, ":fc:o:", options, NULL)) != -1;) {
		if (option == 'f')
			foreground = true;
		else if (option != 'c' && option != 'o')
			return command_bad_option(&mount_command, option, argv);
		else if (settings_add_option(&settings, option, optarg, &error) < 0)
			return command_fail(&error);
	}
	if (argc - optind != 2)
		return command_misused(&mount_command, "give an image and a folder");

	int status = command_load_settings(&mount_command, &settings);

	if (status == EXIT_OK &&
	    (foreground ? mount_serve : mount_detached)(argv[optind], argv[optind + 1],
	                                                &settings.mount, &error) < 0)
		return command_fail(&error);
	return status;
}

const struct command mount_command = {
	.name = "mount",
	.summary = "show an image as a read-only folder",
	.help = "Usage: stridefs mount [OPTION]... IMAGE DIR\n"
		"       stridefs IMAGE DIR [-o KEY=VALUE,...]\n"
		"Mount IMAGE on DIR, and return once DIR is usable. IMAGE is a path,\n"
		"s3://BUCKET/KEY or an http(s) URL. The second form is the one that fstab uses.\n\n"
		"  -f, --foreground  serve in this process, until it is interrupted\n" SETTINGS_HELP
		"\nExample:\n"
		"  stridefs mount imagenet.sqfs /mnt/imagenet -o memory=8G\n",
	.run = mount_main,
};
