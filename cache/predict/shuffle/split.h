/*
 * Recognises random_split() with a common seed. It shuffles all the files once and cuts the result
 * into slices, so under the right seed all the reads fall into one slice.
 */
#pragma once

#include "cache/predict/shuffle/candidate.h"

/* Enough to notice a training slice of up to 97% of the files. */
#define SPLIT_READS 512
#define MAX_SPLIT_SIZES 4

enum split_verdict {
	SPLIT_UNDECIDED,
	SPLIT_NONE,
	SPLIT_SHUFFLED, /* the reads are scattered over the first slice */
	SPLIT_IN_ORDER, /* they run through some slice */
	SPLIT_STRIDED, /* they stride through it all, as a DistributedSampler's with that seed do */
};

/* Begins as all zeros but for the candidate, which is a whole list. */
struct split_search {
	const struct candidate *candidate;
	enum split_verdict verdict;
	struct permutation *permutation; /* in no pool; inverted once there is a verdict */
	unsigned seeds_tried;
	uint32_t progress;
	uint32_t reach; /* the slice has at least this many files */
	uint32_t read_count;
};

/* Does some milliseconds of work, on any one thread. */
void split_search_step(struct split_search *search);

/* The sizes that the first slice is likely to have, the likeliest first. Returns their number. */
unsigned split_sizes(const struct split_search *search, uint32_t sizes[MAX_SPLIT_SIZES]);
