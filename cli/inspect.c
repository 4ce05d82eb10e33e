#include "cli/inspect.h"

#include <getopt.h>

enum {
	OPTION_JSON = 256
};

void inspection_release(struct inspection *inspection)
{
	settings_release(&inspection->settings);
}

static int parse_options(const struct command *command, unsigned syntax, int argc, char **argv,
                         struct inspection *inspection)
{
	static const struct option with_json[] = {{"json", no_argument, NULL, OPTION_JSON}, {0}};
	const struct option *long_options = syntax & TAKES_JSON ? with_json : with_json + 1;
	const char *letters = syntax & TAKES_LISTING ? ":c:o:lR" : ":c:o:";
	struct error error;
	int option;

	while ((option = getopt_long(argc, argv, letters, long_options, NULL)) != -1) {
		if (option == OPTION_JSON)
			inspection->json = true;
		else if (option == 'l')
			inspection->long_form = true;
		else if (option == 'R')
			inspection->recursive = true;
		else if (option != 'c' && option != 'o')
			return command_bad_option(command, option, argv);
		else if (settings_add_option(&inspection->settings, option, optarg, &error) < 0)
			return command_fail(&error);
	}
	return EXIT_OK;
}

int inspect_parse(const struct command *command, unsigned syntax, int argc, char **argv,
                  struct inspection *inspection)
{
	int most = syntax & (TAKES_LISTING | TAKES_FOLDER) ? 2 : 1;
	int status = parse_options(command, syntax, argc, argv, inspection);
	struct error error;

	if (status != EXIT_OK)
		return status;
	if (optind == argc)
		return command_misused(command, "IMAGE is missing");
	if (optind + 1 == argc && (syntax & TAKES_FOLDER))
		return command_misused(command, "DIR is missing");
	if (argc - optind > most)
		return command_misused(command, "unexpected argument '%s'", argv[optind + most]);
	inspection->location = argv[optind];
	inspection->second_operand = argv[optind + 1];

	status = settings_load(&inspection->settings, &error);
	if (status == -EINVAL)
		return command_misused(command, "%s", error.message);
	return status < 0 ? command_fail(&error) : EXIT_OK;
}

int inspect_open(const struct inspection *inspection, struct image **image)
{
	struct error error;

	if (image_open(inspection->location, &inspection->settings.mount.store, image, &error) < 0)
		return command_fail(&error);
	return EXIT_OK;
}
