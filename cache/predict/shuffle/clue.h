/* Tests generators against the first few reads of an epoch. Any thread may call. */
#pragma once

#include <stdbool.h>

#include "base/array.h"
#include "cache/predict/shuffle/mt19937.h"

#define CLUE_READS 8

/* A DataLoader that is given generator= takes this many outputs from it before the shuffle. */
#define LOADER_OUTPUTS 2

/* What one process read first, if that was the start of an epoch over a certain dataset. */
struct clue {
	unsigned dataset;
	uint32_t count;   /* of that dataset's items */
	uint32_t workers; /* that took turns with it, itself included */
	uint32_t items[CLUE_READS];
};

typedef ARRAY(struct clue) clue_array;

enum seeding {
	SEEDED_EACH_EPOCH, /* shuffle=True: a parent generator draws the seed */
	SEEDED_ONCE,       /* generator=: each epoch goes on where the last one stopped */
	SEEDED_BY_EPOCH, /* DistributedSampler: a constant, plus the epoch if the script says so */
	SEEDED_SPLIT,    /* no shuffle but random_split()'s own, of which a slice is read */
};

struct finding {
	enum seeding seeding;
	unsigned dataset;
	uint32_t seed;
	struct mt19937 generator; /* about to shuffle */
};

/* Is one of @seeds that of a sampler or of a loader's generator? 40 ns a seed with AVX2. */
bool clues_try_seeds(const clue_array *clues, const uint32_t *seeds, size_t count,
                     struct finding *finding);

/* Is @seed that of a DistributedSampler, at any rank? Some microseconds. */
bool clues_try_ranks(const clue_array *clues, uint32_t seed, struct finding *finding);

/* Does a shuffle begin within @generator's next @count outputs? Moves it on by as many. */
bool clues_try_stream(const clue_array *clues, struct mt19937 *generator, uint32_t count,
                      struct finding *finding);
