#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/command.h"

static const struct command *const commands[] = {
	&pack_command,    &mount_command,    &unmount_command, &run_command, &stats_command,
	&warm_command,    &announce_command, &info_command,    &ls_command,  &verify_command,
	&extract_command, &index_command,    &replay_command,  NULL,
};

static void print_overview(FILE *stream)
{
	fputs("Usage: stridefs COMMAND [ARGUMENT]...\n"
	      "Pack a dataset into one image, and mount it as a folder that reads fast in any order.\n\n",
	      stream);
	for (size_t i = 0; commands[i]; i++)
		fprintf(stream, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
	fputs("\nExample:\n"
	      "  stridefs pack ~/imagenet imagenet.sqfs\n"
	      "  stridefs mount imagenet.sqfs /mnt/imagenet\n\n"
	      "'stridefs COMMAND --help' describes a command.\n",
	      stream);
}

static const struct command *find_command(const char *name)
{
	for (size_t i = 0; commands[i]; i++)
		if (strcmp(commands[i]->name, name) == 0)
			return commands[i];
	return NULL;
}

static int dispatch(int argc, char **argv)
{
	if (argc < 2) {
		print_overview(stderr);
		return EXIT_USAGE;
	}
	if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
	    strcmp(argv[1], "help") == 0) {
		const struct command *topic = argc > 2 ? find_command(argv[2]) : NULL;

		if (topic)
			fputs(topic->help, stdout);
		else
			print_overview(stdout);
		return EXIT_OK;
	}
	if (strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "-V") == 0) {
		puts(PACKAGE_STRING);
		return EXIT_OK;
	}

	const struct command *command = find_command(argv[1]);

	if (command)
		return command_run(command, argc - 1, argv + 1);

	/* fstab and `mount -t fuse.stridefs` call us as `stridefs IMAGE DIR -o OPTIONS`. */
	if (argc > 2 && (strpbrk(argv[1], "/.") || argv[1][0] == '-' || access(argv[1], F_OK) == 0))
		return command_run(&mount_command, argc, argv);

	log_error("unknown command '%s'; see 'stridefs --help'", argv[1]);
	return EXIT_USAGE;
}

int main(int argc, char **argv)
{
	int status = dispatch(argc, argv);

	if (fflush(stdout) != 0 || ferror(stdout)) {
		log_error("cannot write to standard output: %s", strerror(errno));
		return EXIT_FAILED;
	}
	return status;
}
