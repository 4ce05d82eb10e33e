#include <stdio.h>
#include <unistd.h>

#include "cli/command.h"
#include "fs/control.h"

static int stats_main(const struct arguments *arguments, struct error *error)
{
	bool json = command_option(arguments, 'j'), watch = command_option(arguments, 'w');
	bool redraws = watch && !json && isatty(STDOUT_FILENO);

	for (bool is_first = true;; is_first = false) {
		struct control_message message = {.command = json ? CONTROL_STATS_JSON
		                                                  : CONTROL_STATS_TEXT};
		int status = control_call_at(arguments->operands[0], &message, error);

		if (status < 0)
			return status == -ENOTTY && !is_first ? EXIT_OK : status;
		if (redraws)
			fputs("\033[H\033[J", stdout);
		else if (!json && !is_first)
			putchar('\n');
		fwrite(message.payload, 1, message.length, stdout);
		if (!watch || fflush(stdout) != 0)
			return EXIT_OK;
		sleep(1);
	}
}

static const struct option long_options[] = {
	{"json", no_argument, NULL, 'j'},
	{"watch", no_argument, NULL, 'w'},
	{0},
};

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
	.long_options = long_options,
	.operands = {1, 1, "one folder"},
	.run = stats_main,
};
