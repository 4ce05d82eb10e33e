/* A dataset that some readers may be shuffling, and their opens as items of it. */
#pragma once

#include "cache/predict/shuffle/clue.h"
#include "cache/predict/shuffle/reader.h"

/* One reader's reads of the dataset, without stray opens and repeats. */
struct trail {
	const struct reader *reader;
	size_t opens_taken;
	ARRAY(uint32_t) items;
};

struct candidate {
	struct dataset dataset;
	bool is_likely;
	ARRAY(struct trail) trails; /* of the readers that keep to it, in worker order */
};

/* How many reads a process may have made before the epoch, by dataset[0] or next(iter(loader)). */
#define PEEK_COUNT 10
extern const uint16_t peeks[PEEK_COUNT];

/* Shares @dataset, whose list must be built. Release it with candidate_destroy() in any case. */
int candidate_init(struct candidate *candidate, struct dataset dataset,
                   const reader_array *readers);
void candidate_destroy(struct candidate *candidate);

/* Takes in what the readers have opened since the last call. */
int candidate_update(struct candidate *candidate);

size_t candidate_read_count(const struct candidate *candidate);

/* @number is what a finding will call the dataset. */
int candidate_add_clues(const struct candidate *candidate, unsigned number, clue_array *clues);
