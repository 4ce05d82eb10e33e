/* What main() knows of a command. Each is defined in the file of its name. */
#pragma once

#include "base/error.h"

enum exit_status {
	EXIT_OK = 0,
	EXIT_FAILED = 1,
	EXIT_USAGE = 2,
};

struct command {
	const char *name;
	const char *summary;
	const char *help; /* usage, options and an example */
	/* argv[0] is the command's name, and main() has answered --help. Gives the exit status. */
	int (*run)(int argc, char **argv);
};

/* Reports the error, and gives EXIT_FAILED. */
int command_fail(const struct error *error);

/* Reports wrong usage with a pointer to the help, and gives EXIT_USAGE. */
int command_misused(const struct command *command, const char *format, ...) PRINTF_LIKE(2, 3);

/* The same for a '?' or ':' from getopt_long(), whose option string must begin with ':'. */
int command_bad_option(const struct command *command, int option, char **argv);

/* settings_load(), which reports its failure and gives an exit status. */
struct settings;
int command_load_settings(const struct command *command, struct settings *settings);

extern const struct command pack_command;
extern const struct command mount_command;
extern const struct command unmount_command;
extern const struct command run_command;
extern const struct command stats_command;
extern const struct command warm_command;
extern const struct command info_command;
extern const struct command ls_command;
extern const struct command verify_command;
extern const struct command extract_command;
extern const struct command index_command;
extern const struct command replay_command;
