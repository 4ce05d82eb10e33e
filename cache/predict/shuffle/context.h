/* What all the parts of the shuffle predictor share. */
#pragma once

#include "base/list.h"
#include "image/index.h"

struct shuffle_context {
	struct index *index;
	struct list file_lists;
	struct list permutations;
	uint64_t limit_bytes;
	uint32_t max_files; /* of a dataset whose tables keep within that */
	uint64_t now;       /* the opens so far */
	uint64_t loaders_made;
};
