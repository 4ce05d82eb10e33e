#include <getopt.h>

#include "cli/command.h"
#include "fs/mount.h"

static int unmount_main(int argc, char **argv)
{
	static const struct option options[] = {{"lazy", no_argument, NULL, 'z'}, {0}};
	struct error error;
	bool lazy = false;

	for (int option; (option = getopt_long(argc, argv, ":z", options, NULL)) != -1;) {
		if (option != 'z')
			return command_bad_option(&unmount_command, option, argv);
		lazy = true;
	}
	if (argc - optind != 1)
		return command_misused(&unmount_command, "give one folder");
	return mount_remove(argv[optind], lazy, &error) < 0 ? command_fail(&error) : EXIT_OK;
}

const struct command unmount_command = {
	.name = "unmount",
	.summary = "remove a mount",
	.help = "Usage: stridefs unmount [--lazy] DIR\n"
		"Unmount DIR and wait for its daemon to end, or name the processes that use it.\n\n"
		"  -z, --lazy  detach it now, and serve those that use it until they finish\n"
		"\nExample:\n"
		"  stridefs unmount /mnt/imagenet\n",
	.run = unmount_main,
};
