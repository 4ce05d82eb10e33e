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
#include "cli/run_trap.h"

#define MIN_WINDOW_BYTES (64 * KIB)

struct shuffle {
	bool by_extents;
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
	log_notice("PyTorch's shuffles get a window of %s (--window %s repeats the order)",
	           size_format(bytes).text, text);
	snprintf(text, sizeof(text), "%" PRIu64, bytes);
	return setenv("STRIDEFS_WINDOW", text, 1);
}

static int export_hook(const struct shuffle *shuffle, const char *folder,
                       uint64_t suggested_window_bytes, struct error *error)
{
	AUTO_FREE char *hook = find_hook();

	if (!hook || strchr(hook, ':') || strchr(folder, '\n')) {
		error_format(error, 0, "cannot install the Python hook: %s",
		             hook ? "its path holds a colon, or the folder's a line break"
		                  : "it is missing from " PKGDATADIR);
		if (shuffle->by_extents)
			return -ENOENT;
		log_warning("%s", error->message);
		return 0;
	}
	if (prepend_to_variable("PYTHONPATH", hook, ":") < 0 ||
	    prepend_to_variable("STRIDEFS_MOUNTS", folder, "\n") < 0 ||
	    (shuffle->by_extents &&
	     export_window(shuffle->window_bytes ? shuffle->window_bytes : suggested_window_bytes) <
	             0))
		return error_no_memory(error);
	return 0;
}

static int run_on_mount(const struct arguments *arguments, const struct shuffle *shuffle,
                        const struct run_mount *mount)
{
	struct run_snapshot before, after;
	struct error error;

	if ((command_option(arguments, 'c') || command_option(arguments, 'o')) &&
	    !mount->mounted_by_us)
		log_notice("%s is mounted already, and keeps its settings", mount->folder);
	if (run_snapshot_take(mount->control, &before, &error) < 0 ||
	    export_hook(shuffle, mount->folder, before.hints.window_bytes, &error) < 0)
		return command_fail(&error);

	int status = run_child(arguments->program);

	if (run_snapshot_take(mount->control, &after, &error) < 0)
		log_warning("the mount ended before the command did: %s", error.message);
	else if (status != 126 && status != 127)
		run_report_print(mount->control, &before, &after, shuffle->by_extents);
	return status;
}

static int parse_shuffle(const struct arguments *arguments, struct shuffle *shuffle)
{
	const char *kind = command_option(arguments, 's'), *window = command_option(arguments, 'w');

	shuffle->by_extents = kind && strcmp(kind, "extents") == 0;
	if (kind && !shuffle->by_extents && strcmp(kind, "exact") != 0)
		return command_misused(&run_command, "--shuffle is exact or extents, not '%s'",
		                       kind);
	if (!window)
		return EXIT_OK;
	if (size_parse(window, memory_measure().limit_bytes, &shuffle->window_bytes) < 0 ||
	    shuffle->window_bytes < MIN_WINDOW_BYTES)
		return command_misused(&run_command,
		                       "--window is a size from 64K up, such as 512M, not '%s'",
		                       window);
	if (!shuffle->by_extents)
		return command_misused(&run_command, "--window needs --shuffle extents");
	return EXIT_OK;
}

static int run(const struct arguments *arguments, struct error *error)
{
	const char *location = arguments->operands[0], *folder = arguments->operands[1];
	struct mount_options options = arguments->settings.mount;
	struct shuffle shuffle = {0};
	struct run_mount mount;
	int status = parse_shuffle(arguments, &shuffle);

	if (status != EXIT_OK)
		return status;
	options.is_temporary = true;
	run_child_prepare();

	bool has_choice = mount_may_do_without_fuse(&options);

	if (options.fuse != FUSE_NEVER && !(has_choice && run_trap_is_nested())) {
		status = run_mount_acquire(&mount, location, folder, &options, error)
		                 ?: run_on_mount(arguments, &shuffle, &mount);
		run_mount_release(&mount);
		if (status != -ENODEV || !has_choice)
			return status;
		log_notice("FUSE cannot be used here, so only the command will see %s", folder);
	}
	setenv("STRIDEFS_TRAPPED", "1", 1); /* for the hook */
	status = run_trap_acquire(&mount, location, folder, &arguments->settings, error)
	                 ?: run_on_mount(arguments, &shuffle, &mount);
	run_trap_release(&mount);
	return status;
}

static const struct option long_options[] = {
	{"shuffle", required_argument, NULL, 's'},
	{"window", required_argument, NULL, 'w'},
	{0},
};

const struct command run_command = {
	.name = "run",
	.summary = "mount an image for one command, and follow its loaders",
	.help = "Usage: stridefs run [OPTION]... IMAGE DIR -- COMMAND [ARGUMENT]...\n"
		"Mount IMAGE on DIR, run COMMAND, unmount, and exit with COMMAND's status.\n"
		"Its PyTorch and tf.data loaders tell the mount each epoch's order. A DIR that\n"
		"shows IMAGE already, as it is now, is used and left. Where there is no FUSE, it\n"
		"does without, and only COMMAND sees DIR.\n\n"
		"  --shuffle exact   keep the script's order (the default)\n"
		"  --shuffle extents replace a plain shuffle by one that streams at any size\n"
		"  --window SIZE     how much data that shuffle mixes at a time\n" SETTINGS_HELP
		"\nExample:\n"
		"  stridefs run -o memory=16G imagenet.sqfs /tmp/imagenet -- python train.py\n",
	.long_options = long_options,
	.takes_settings = true,
	.takes_program = true,
	.operands = {2, 2, "IMAGE and DIR before the --"},
	.run = run,
};
