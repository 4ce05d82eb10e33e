/* What the commands that read one image share. */
#pragma once

#include "cli/command.h"
#include "cli/settings.h"
#include "image/image.h"

struct inspection {
	struct settings settings;
	bool json, long_form, recursive;
	const char *location;
	const char *second_operand; /* or NULL */
};

void inspection_release(struct inspection *inspection);
#define AUTO_INSPECTION __attribute__((cleanup(inspection_release))) struct inspection

enum inspect_syntax {
	TAKES_JSON = 1 << 0,
	TAKES_LISTING = 1 << 1, /* -l, -R and an optional PATH */
	TAKES_FOLDER = 1 << 2,
};

/* Each reports its own failure, and gives an exit status. */
int inspect_parse(const struct command *command, unsigned syntax, int argc, char **argv,
                  struct inspection *inspection);
int inspect_open(const struct inspection *inspection, struct image **image);
