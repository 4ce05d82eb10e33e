/* The settings of a mount, from files and from -o. docs/settings.md describes each. */
#pragma once

#include "base/array.h"
#include "base/error.h"
#include "fs/mount.h"

/* All zeros is ready for use. The strings in @mount last until settings_release(). */
struct settings {
	struct mount_options mount;

	ARRAY(const char *) files;
	ARRAY(const char *) options;
	ARRAY(char *) strings;
	const char *cache_size; /* as typed: a percentage has to wait for cache_dir */
};

#define AUTO_SETTINGS __attribute__((cleanup(settings_release))) struct settings

/* For the help of a command that takes settings. */
#define SETTINGS_HELP                                   \
	"  -c FILE           read settings from FILE\n" \
	"  -o KEY=VALUE,...  set memory, cache_dir, cache_size and others, after any file\n"

/* Notes a 'c' or an 'o' from getopt(). @argument must last until settings_load(). */
int settings_add_option(struct settings *settings, int option, const char *argument,
                        struct error *error);

/*
 * Applies the defaults, the system's file, the user's, each -c and each -o, in that order.
 * Gives -EINVAL for a bad -o, which is wrong usage, and for nothing else.
 */
int settings_load(struct settings *settings, struct error *error);

void settings_release(struct settings *settings);
