/* Opens the files in turn, and has the kernel read the next ones, so the disk never idles. */
#pragma once

#include "pack/positions.h"

#define LOOKAHEAD_FILES 128

/* Set @positions, and leave the rest zero. */
struct lookahead {
	const struct positions *positions;
	size_t closed; /* these three count files */
	size_t given;
	size_t opened;
	uint64_t open_bytes;
	struct source_file files[LOOKAHEAD_FILES];
};

/* Lends the next file until the next call. */
int lookahead_next(struct lookahead *lookahead, struct source_file **out, struct error *error);

void lookahead_release(struct lookahead *lookahead);
