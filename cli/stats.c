#include <getopt.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "cli/command.h"
#include "fs/control.h"

/* The folder is open only for a moment, so that watching does not keep the mount busy. */
static int print_stats(const char *folder, bool json, const char *before, struct error *error)
{
	struct control_message message = {.command =
	                                          json ? CONTROL_STATS_JSON : CONTROL_STATS_TEXT};
	AUTO_CLOSE int fd = control_open(folder, error);
	int status = fd < 0 ? fd : control_call(fd, &message, error);

	if (status < 0)
		return status;
	printf("%s%.*s", before, (int)message.length, (const char *)message.payload);
	return 0;
}

static int stats_main(int argc, char **argv)
{
	static const struct option options[] = {
		{"json", no_argument, NULL, 'j'},
		{"watch", no_argument, NULL, 'w'},
		{0},
	};
	bool json = false, watch = false;
	struct error error;

	for (int option; (option = getopt_long(argc, argv, ":", options, NULL)) != -1;) {
		if (option != 'j' && option != 'w')
			return command_bad_option(&stats_command, option, argv);
		json |= option == 'j';
		watch |= option == 'w';
	}
	if (argc - optind != 1)
		return command_misused(&stats_command, "give one folder");

	const char *folder = argv[optind];
	const char *clear = watch && !json && isatty(STDOUT_FILENO) ? "\033[H\033[J" : "";
	int status = print_stats(folder, json, clear, &error);

	while (status == 0 && watch && fflush(stdout) == 0) {
		sleep(1);
		status = print_stats(folder, json, json || *clear ? clear : "\n", &error);
		if (status == -ENOTTY)
			return EXIT_OK;
	}
	return status < 0 ? command_fail(&error) : EXIT_OK;
}

const struct command stats_command = {
	.name = "stats",
	.summary = "show what a mount is doing, and why",
	.help = "Usage: stridefs stats [--json] [--watch] DIR\n"
		"Show the hit rate, waiting time, storage traffic, memory and predictions of the\n"
		"mount that DIR is on.\n\n"
		"  --json   print one line of JSON\n"
		"  --watch  repeat every second, until DIR is unmounted\n"
		"\nExample:\n"
		"  stridefs stats --watch /mnt/imagenet\n",
	.run = stats_main,
};
