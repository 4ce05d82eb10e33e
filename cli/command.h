/* What main() knows of a command. Each is defined in the file of its name. */
#pragma once

#include <getopt.h>

#include "base/array.h"
#include "cli/settings.h"

enum exit_status {
	EXIT_OK = 0,
	EXIT_FAILED = 1,
	EXIT_USAGE = 2,
};

/* A command line, taken apart. */
struct arguments {
	ARRAY(struct given_option) options;
	char **operands;
	int operand_count;
	char **program; /* what follows the "--", for a command that takes one */
	struct settings settings;
};

struct command {
	const char *name;
	const char *summary;
	const char *help; /* usage, options and an example */

	const char *letters; /* these two as for getopt_long(), or NULL */
	const struct option *long_options;
	bool takes_settings;
	bool takes_program;
	struct {
		int least, most;
		const char *expected; /* NULL if the command counts them itself */
	} operands;

	/* Gives the exit status, or a negative errno and an @error that is yet to be reported. */
	int (*run)(const struct arguments *arguments, struct error *error);
};

/* Answers --help, or parses the arguments, runs the command and reports. Gives the exit status. */
int command_run(const struct command *command, int argc, char **argv);

/* The last value of an option: "" if it takes none, and NULL if it was not given. */
const char *command_option(const struct arguments *arguments, int key);

/* Reports the error, and gives EXIT_FAILED. */
int command_fail(const struct error *error);

/* Reports wrong usage with a pointer to the help, and gives EXIT_USAGE. */
int command_misused(const struct command *command, const char *format, ...) PRINTF_LIKE(2, 3);

extern const struct command pack_command;
extern const struct command mount_command;
extern const struct command unmount_command;
extern const struct command run_command;
extern const struct command stats_command;
extern const struct command warm_command;
extern const struct command announce_command;
extern const struct command info_command;
extern const struct command ls_command;
extern const struct command verify_command;
extern const struct command extract_command;
extern const struct command index_command;
extern const struct command replay_command;
