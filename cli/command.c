#include "cli/command.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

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

static int refuse_option(const struct command *command, int option, char **argv)
{
	const char *typed = argv[optind - 1];

	if (option == ':')
		return command_misused(command, "%s needs a value", typed);
	if (optopt && strncmp(typed, "--", 2) != 0)
		return command_misused(command, "unknown option -%c", optopt);
	return command_misused(command, "unknown option %s", typed);
}

static int parse_options(const struct command *command, int argc, char **argv,
                         struct arguments *arguments, struct error *error)
{
	static const struct option none[] = {{0}};
	const struct option *table = command->long_options ? command->long_options : none;
	char letters[16];

	snprintf(letters, sizeof(letters), ":%s%s", command->takes_settings ? "c:o:" : "",
	         command->letters ? command->letters : "");
	for (int key, row = -1; (key = getopt_long(argc, argv, letters, table, &row)) != -1;
	     row = -1) {
		struct given_option option = {key, optarg ? optarg : "",
		                              row < 0 ? NULL : table[row].name};

		if (key == '?' || key == ':')
			return refuse_option(command, key, argv);
		if (array_push(&arguments->options, option) < 0)
			return error_no_memory(error);
	}
	return EXIT_OK;
}

static int parse(const struct command *command, int argc, char **argv, struct arguments *arguments,
                 struct error *error)
{
	const char *expected = command->operands.expected;
	int status = parse_options(command, argc, argv, arguments, error);

	if (status != EXIT_OK)
		return status;
	arguments->operands = argv + optind;
	arguments->operand_count = argc - optind;
	if (expected && arguments->operand_count < command->operands.least)
		return command_misused(command, "expected %s", expected);
	if (expected && arguments->operand_count > command->operands.most)
		return command_misused(command, "expected %s, and not also '%s'", expected,
		                       arguments->operands[command->operands.most]);
	if (command->takes_settings)
		status = settings_load(&arguments->settings, arguments->options.items,
		                       arguments->options.count, error);
	return status == -EINVAL ? command_misused(command, "%s", error->message) : status;
}

int command_run(const struct command *command, int argc, char **argv)
{
	struct arguments arguments = {0};
	struct error error;
	int own = 1;

	for (; own < argc && strcmp(argv[own], "--") != 0; own++) {
		if (strcmp(argv[own], "--help") == 0 || strcmp(argv[own], "-h") == 0) {
			fputs(command->help, stdout);
			return EXIT_OK;
		}
	}
	if (command->takes_program) {
		if (own + 1 >= argc)
			return command_misused(command, "expected IMAGE DIR -- COMMAND");
		arguments.program = argv + own + 1;
		argc = own;
	}

	int status = parse(command, argc, argv, &arguments, &error);

	if (status == EXIT_OK)
		status = command->run(&arguments, &error);
	settings_release(&arguments.settings);
	free(arguments.options.items);
	return status < 0 ? command_fail(&error) : status;
}

const char *command_option(const struct arguments *arguments, int key)
{
	for (size_t i = arguments->options.count; i-- > 0;)
		if (arguments->options.items[i].key == key)
			return arguments->options.items[i].value;
	return NULL;
}
