/* The settings of a mount, from files and from -o. docs/settings.md describes each. */
#pragma once

#include <stdio.h>

#include "base/array.h"
#include "base/error.h"
#include "fs/mount.h"

/* All zeros is ready for use. The strings in @mount last until settings_release(). */
struct settings {
	struct mount_options mount;

	ARRAY(char *) strings;
	const char *cache_size; /* as typed: a percentage has to wait for cache_dir */
};

/* An option of a command line. */
struct given_option {
	int key; /* as getopt_long() returns it */
	const char *value;
	const char *long_name; /* NULL if it was given as a letter */
};

/* For the help of a command that takes settings. */
#define SETTINGS_HELP                                   \
	"  -c FILE           read settings from FILE\n" \
	"  -o KEY=VALUE,...  set memory, cache_dir, cache_size and others, after any file\n"

/*
 * Applies the defaults, the system's file, the user's, each -c and each -o of @options, in that
 * order. Gives -EINVAL for a bad -o, which is wrong usage, and for nothing else.
 */
int settings_load(struct settings *settings, const struct given_option *options, size_t count,
                  struct error *error);

/* Take loaded settings, but for libfuse's, to another process of the same program. */
void settings_write(const struct settings *settings, FILE *stream);
int settings_read(struct settings *settings, FILE *stream, struct error *error);

void settings_release(struct settings *settings);
