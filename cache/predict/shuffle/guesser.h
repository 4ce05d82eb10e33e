/* Tries the generators that scripts tend to use. These need only a clue, and little time. */
#pragma once

#include "cache/predict/shuffle/clue.h"

#define COMMON_SEED_COUNT 24

/* The seeds that people type, the favourites first. */
extern const uint32_t common_seeds[COMMON_SEED_COUNT];

enum parentage {
	PARENT_UNSOUGHT,
	PARENT_KNOWN,
	PARENT_UNKNOWN,
};

/* A solved epoch, and what it says about the next. */
struct lineage {
	struct finding finding;
	uint32_t count; /* of items shuffled; 0 if there is no such epoch */
	enum parentage parentage;
	struct mt19937 parent; /* shortly before it drew the finding's seed */
};

struct guesser {
	const clue_array *clues;
	struct lineage lineage;
	bool is_thorough; /* also try a DistributedSampler's less common seeds, for seconds */
	unsigned phase;
	uint32_t progress;
	struct mt19937 generator;
};

/* Begins again, with the clues and the lineage that are set. */
void guesser_rewind(struct guesser *guesser);

/* The next two do some milliseconds of work, on any one thread. */

bool guesser_has_guesses(const struct guesser *guesser);
/* True if it has put a new finding into the lineage. */
bool guesser_guess(struct guesser *guesser);

/*
 * After torch.manual_seed() a model's weights use up millions of outputs before the first epoch's
 * seed is drawn. Tracing looks for that seed in the common parents' output, to give more guesses.
 */
bool guesser_can_trace(const struct guesser *guesser);
void guesser_trace(struct guesser *guesser);
