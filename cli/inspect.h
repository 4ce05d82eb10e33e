/* What the commands that read one image share. */
#pragma once

#include "cli/command.h"
#include "cli/settings.h"
#include "image/image.h"

struct inspection {
	struct store_options store;
	uint64_t memory_bytes;
	bool json, long_form, recursive;
	const char *location;
	const char *second_operand; /* or NULL */
};

enum inspect_flag {
	TAKES_JSON = 1 << 0,
	TAKES_LISTING = 1 << 1, /* -l, -R and an optional PATH */
	TAKES_FOLDER = 1 << 2,
	SKIPS_DISK_CACHE = 1 << 3,   /* the image is in question, and not our copy of it */
	OPENS_IMAGE_ITSELF = 1 << 4, /* the action gets NULL for it */
};

typedef int inspect_action(const struct inspection *inspection, struct image *image,
                           struct error *error);

/* Parses the arguments, opens the image, acts, and reports a failure. Gives the exit status. */
int inspect_run(const struct command *command, unsigned flags, inspect_action *action, int argc,
                char **argv);
