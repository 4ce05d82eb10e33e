/* Finds, in one process's opens, the runs that step forward through a sequence. */
#pragma once

#include "cache/predict/sequence.h"

#define RUNS_PER_PROCESS 6
#define LONGEST_STEP 64

struct run {
	struct named_file last;
	struct {
		uint64_t first_place;
		uint64_t length; /* of the last step */
		unsigned count;  /* in a row */
		bool is_even;
	} steps[SEQUENCE_KINDS];
	uint64_t began_at, used_at; /* counted in the process's opens; 0 in an empty slot */
	unsigned unpredicted;
};

/* All zeros is ready for use. */
struct runs {
	uint64_t opens;
	struct run slots[RUNS_PER_PROCESS];
};

/* Gives the run that the file continues or begins, or NULL if it was only opened again. */
struct run *runs_add(struct runs *runs, const struct named_file *file);

/* The sequence that explains the run best. */
enum sequence_kind run_kind(const struct run *run);

/* Whether the process alternates between this run and another, optionally in the same type. */
bool runs_alternate(const struct runs *runs, const struct run *run, bool in_same_type);
