#include "cli/command.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "cli/settings.h"

int command_fail(const struct error *error)
{
	log_error("%s", error->message);
	return EXIT_FAILED;
}

int command_misused(const struct command *command, const char *format, ...)
{
	va_list arguments;
	char complaint[512];

	va_start(arguments, format);
	vsnprintf(complaint, sizeof(complaint), format, arguments);
	va_end(arguments);
	log_error("%s; see 'stridefs %s --help'", complaint, command->name);
	return EXIT_USAGE;
}

int command_bad_option(const struct command *command, int option, char **argv)
{
	const char *typed = argv[optind - 1];

	if (option == ':')
		return command_misused(command, "%s needs a value", typed);
	if (optopt && strncmp(typed, "--", 2) != 0)
		return command_misused(command, "unknown option -%c", optopt);
	return command_misused(command, "unknown option %s", typed);
}

int command_load_settings(const struct command *command, struct settings *settings)
{
	struct error error;
	int status = settings_load(settings, &error);

	if (status == -EINVAL)
		return command_misused(command, "%s", error.message);
	return status < 0 ? command_fail(&error) : EXIT_OK;
}
