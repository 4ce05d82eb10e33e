/* Tells the scattered misses of an epoch from a look at a few files, and finds their folder. */
#pragma once

#include "cache/access.h"
#include "image/index.h"

#define EPOCH_MISSES 16

/* All zeros is ready for use. */
struct epoch_detector {
	uint32_t nodes[EPOCH_MISSES];
	unsigned count;
	unsigned jumps_in_file;
	uint64_t next_offset;
};

/* True each time that enough was missed without a pause. *@scope is the file or folder in use. */
bool epoch_detect(struct epoch_detector *detector, struct index *index, const struct access *access,
                  struct node *scope);
