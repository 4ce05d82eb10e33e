#include "cli/command.h"
#include "fs/mount.h"

static int unmount_main(const struct arguments *arguments, struct error *error)
{
	return mount_remove(arguments->operands[0], command_option(arguments, 'z'), error);
}

const struct command unmount_command = {
	.name = "unmount",
	.summary = "remove a mount",
	.help = "Usage: stridefs unmount [--lazy] DIR\n"
		"Unmount DIR and wait for its daemon to end, or name the processes that use it.\n\n"
		"  -z, --lazy  detach it now, and serve those that use it until they finish\n"
		"\nExample:\n"
		"  stridefs unmount /mnt/imagenet\n",
	.letters = "z",
	.long_options = (const struct option[]){{"lazy", no_argument, NULL, 'z'}, {0}},
	.operands = {1, 1, "one folder"},
	.run = unmount_main,
};
