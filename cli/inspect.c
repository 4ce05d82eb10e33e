#include "cli/inspect.h"

#include <getopt.h>

enum {
	OPTION_JSON = 256
};

static int parse_options(const struct command *command, unsigned flags, int argc, char **argv,
                         struct inspection *inspection, struct settings *settings)
{
	static const struct option with_json[] = {{"json", no_argument, NULL, OPTION_JSON}, {0}};
	const struct option *long_options = flags & TAKES_JSON ? with_json : with_json + 1;
	const char *letters = flags & TAKES_LISTING ? ":c:o:lR" : ":c:o:";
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
		else if (settings_add_option(settings, option, optarg, &error) < 0)
			return command_fail(&error);
	}
	return EXIT_OK;
}

static int parse(const struct command *command, unsigned flags, int argc, char **argv,
                 struct inspection *inspection, struct settings *settings)
{
	int most = flags & (TAKES_LISTING | TAKES_FOLDER) ? 2 : 1;
	int status = parse_options(command, flags, argc, argv, inspection, settings);

	if (status != EXIT_OK)
		return status;
	if (optind == argc)
		return command_misused(command, "IMAGE is missing");
	if (optind + 1 == argc && (flags & TAKES_FOLDER))
		return command_misused(command, "DIR is missing");
	if (argc - optind > most)
		return command_misused(command, "unexpected argument '%s'", argv[optind + most]);
	inspection->location = argv[optind];
	inspection->second_operand = argv[optind + 1];
	return command_load_settings(command, settings);
}

int inspect_run(const struct command *command, unsigned flags, inspect_action *action, int argc,
                char **argv)
{
	struct inspection inspection = {0};
	AUTO_SETTINGS settings = {0};
	AUTO(image) image = NULL;
	struct error error;
	int status = parse(command, flags, argc, argv, &inspection, &settings);

	if (status != EXIT_OK)
		return status;
	inspection.store = settings.mount.store;
	inspection.memory_bytes = settings.mount.memory_bytes;
	if (flags & SKIPS_DISK_CACHE)
		inspection.store.cache_dir = NULL;
	if (!(flags & OPENS_IMAGE_ITSELF) &&
	    image_open(inspection.location, &inspection.store, &image, &error) < 0)
		return command_fail(&error);
	return action(&inspection, image, &error) < 0 ? command_fail(&error) : EXIT_OK;
}
