#include <getopt.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/size.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/run_child.h"
#include "cli/run_mount.h"
#include "cli/run_report.h"
#include "cli/settings.h"

#define MIN_WINDOW_BYTES (64 * KIB)

struct invocation {
	const char *location;
	const char *folder;
	char **command;
	bool shuffle_extents;
	uint64_t window_bytes; /* 0: as the mount suggests */
};

/* Looks in a build tree, in an installation that may have been moved, and where it was put. */
static char *find_hook(void)
{
	AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
	const char *beside = program ? dirname(program) : PKGDATADIR;
	const char *const places[][2] = {
		{beside, "hook"},
		{beside, "../share/" PACKAGE "/hook"},
		{PKGDATADIR, "hook"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		AUTO_FREE char *package =
			text_format("%s/%s/stridefs_hook", places[i][0], places[i][1]);

		if (package && access(package, X_OK) == 0)
			return realpath(dirname(package), NULL);
	}
	return NULL;
}

static int prepend_to_variable(const char *name, const char *item, const char *separator)
{
	const char *rest = getenv(name);

	if (!rest || !*rest)
		return setenv(name, item, 1);

	AUTO_FREE char *value = text_format("%s%s%s", item, separator, rest);

	return value ? setenv(name, value, 1) : -1;
}

/* The order depends on the window, so the user is told how to have the same one again. */
static int export_window(uint64_t bytes)
{
	char text[32];

	snprintf(text, sizeof(text), bytes % MIB ? "%" PRIu64 : "%" PRIu64 "M",
	         bytes % MIB ? bytes : bytes / MIB);
	log_notice("shuffling extents within a window of %s (--window %s repeats the order)",
	           size_format(bytes).text, text);
	snprintf(text, sizeof(text), "%" PRIu64, bytes);
	return setenv("STRIDEFS_WINDOW", text, 1);
}

static int export_hook(const struct invocation *invocation, const char *folder,
                       uint64_t suggested_window_bytes, struct error *error)
{
	AUTO_FREE char *hook = find_hook();

	if (!hook || strchr(hook, ':') || strchr(folder, '\n')) {
		error_format(error, 0, "cannot install the Python hook: %s",
		             hook ? "its path holds a colon, or the folder's a line break"
		                  : "it is missing from " PKGDATADIR);
		if (invocation->shuffle_extents)
			return -ENOENT;
		log_warning("%s", error->message);
		return 0;
	}
	if (prepend_to_variable("PYTHONPATH", hook, ":") < 0 ||
	    prepend_to_variable("STRIDEFS_MOUNTS", folder, "\n") < 0 ||
	    (invocation->shuffle_extents &&
	     export_window(invocation->window_bytes ? invocation->window_bytes
	                                            : suggested_window_bytes) < 0))
		return error_no_memory(error);
	return 0;
}

static int run_on_mount(const struct invocation *invocation, const struct run_mount *mount)
{
	struct run_snapshot before, after;
	struct error error;

	if (run_snapshot_take(mount->control, &before, &error) < 0 ||
	    export_hook(invocation, mount->folder, before.hints.window_bytes, &error) < 0)
		return command_fail(&error);

	int status = run_child(invocation->command);

	if (run_snapshot_take(mount->control, &after, &error) < 0)
		log_warning("the mount ended before the command did: %s", error.message);
	else if (status != 126 && status != 127)
		run_report_print(&before, &after, invocation->shuffle_extents);
	return status;
}

static int parse_option(int option, char **argv, struct invocation *invocation,
                        struct settings *settings)
{
	struct error error;

	switch (option) {
	case 'c':
	case 'o':
		return settings_add_option(settings, option, optarg, &error) < 0
		               ? command_fail(&error)
		               : EXIT_OK;
	case 's':
		invocation->shuffle_extents = strcmp(optarg, "extents") == 0;
		if (invocation->shuffle_extents || strcmp(optarg, "exact") == 0)
			return EXIT_OK;
		return command_misused(&run_command, "--shuffle is exact or extents, not '%s'",
		                       optarg);
	case 'w':
		if (size_parse(optarg, memory_measure().limit_bytes, &invocation->window_bytes) ==
		            0 &&
		    invocation->window_bytes >= MIN_WINDOW_BYTES)
			return EXIT_OK;
		return command_misused(&run_command,
		                       "--window is a size from 64K up, such as 512M, not '%s'",
		                       optarg);
	default:
		return command_bad_option(&run_command, option, argv);
	}
}

static int parse(int argc, char **argv, struct invocation *invocation, struct settings *settings)
{
	static const struct option options[] = {
		{"shuffle", required_argument, NULL, 's'},
		{"window", required_argument, NULL, 'w'},
		{0},
	};
	int own = 1;

	while (own < argc && strcmp(argv[own], "--") != 0)
		own++;
	if (own + 1 >= argc)
		return command_misused(&run_command, "expected IMAGE DIR -- COMMAND");
	for (int option; (option = getopt_long(own, argv, ":c:o:", options, NULL)) != -1;) {
		int status = parse_option(option, argv, invocation, settings);

		if (status != EXIT_OK)
			return status;
	}
	if (own - optind != 2)
		return command_misused(&run_command, "expected IMAGE and DIR before the --");
	if (invocation->window_bytes && !invocation->shuffle_extents)
		return command_misused(&run_command, "--window needs --shuffle extents");
	invocation->location = argv[optind];
	invocation->folder = argv[optind + 1];
	invocation->command = argv + own + 1;
	return EXIT_OK;
}

static int run(int argc, char **argv)
{
	AUTO_SETTINGS settings = {0};
	struct run_mount mount;
	struct invocation invocation = {0};
	struct error error;
	int status = parse(argc, argv, &invocation, &settings);

	if (status == EXIT_OK)
		status = command_load_settings(&run_command, &settings);
	if (status != EXIT_OK)
		return status;

	run_child_prepare();
	if (run_mount_acquire(&mount, invocation.location, invocation.folder, &settings.mount,
	                      &error) < 0) {
		status = command_fail(&error);
	} else {
		if (!mount.mounted_by_us && settings.options.count + settings.files.count > 0)
			log_notice("%s is mounted already, and keeps its settings", mount.folder);
		status = run_on_mount(&invocation, &mount);
	}
	run_mount_release(&mount);
	return status;
}

const struct command run_command = {
	.name = "run",
	.summary = "mount an image for one command, and follow its PyTorch loaders",
	.help = "Usage: stridefs run [OPTION]... IMAGE DIR -- COMMAND [ARGUMENT]...\n"
		"Mount IMAGE on DIR, run COMMAND, unmount, and exit with COMMAND's status.\n"
		"Its PyTorch loaders tell the mount each epoch's order. A DIR that shows IMAGE\n"
		"already, as it is now, is used and left.\n\n"
		"  --shuffle exact   keep the script's order (the default)\n"
		"  --shuffle extents replace a plain shuffle by one that streams at any size\n"
		"  --window SIZE     how much data that shuffle mixes at a time\n" SETTINGS_HELP
		"\nExample:\n"
		"  stridefs run -o memory=16G imagenet.sqfs /tmp/imagenet -- python train.py\n",
	.run = run,
};
