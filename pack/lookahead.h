/* Opens surveyed files in turn, and has the kernel read the next ones, so the disk never idles. */
#pragma once

#include "pack/survey.h"

#define LOOKAHEAD_FILES 128

/* Set @survey, and leave the rest zero. */
struct lookahead {
	const struct survey *survey;
	size_t closed; /* these three count files */
	size_t given;
	size_t opened;
	uint64_t open_bytes;
	struct origin_file files[LOOKAHEAD_FILES];
};

/* Lends the survey's next file until the next call. */
int lookahead_next(struct lookahead *lookahead, struct origin_file **out, struct error *error);

void lookahead_release(struct lookahead *lookahead);
