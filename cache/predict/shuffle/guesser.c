#include "cache/predict/shuffle/guesser.h"

#include "base/macros.h"

#define SEEDS_PER_BATCH 1024
#define SEEDS_PER_STEP (1 << 16)
#define SEEDS_PER_COMMON_PARENT (1 << 12)
#define RANK_SEEDS_PER_STEP (1 << 10)
#define OUTPUTS_PER_STEP (1 << 20)

#define TRACED_PARENTS 6
#define TRACED_STEPS 64 /* ResNet-50 takes 49 million outputs */

/* The last is the low half of what a new torch.Generator() starts with. */
const uint32_t common_seeds[COMMON_SEED_COUNT] = {
	42,     0,       1,        123,       1234,  3407,       2,    7,
	10,     100,     666,      1337,      2023,  2024,       2025, 2026,
	123456, 1234567, 12345678, 123456789, 12345, 2147483647, 1000, (uint32_t)67280421310721,
};

/* Tries the next outputs of @parent as seeds. */
static bool try_children(struct guesser *guesser, struct mt19937 *parent, unsigned count)
{
	uint32_t seeds[SEEDS_PER_BATCH];

	for (unsigned done = 0; done < count; done += SEEDS_PER_BATCH) {
		struct mt19937 before = *parent;

		for (unsigned i = 0; i < SEEDS_PER_BATCH; i++)
			seeds[i] = mt19937_next(parent);
		if (clues_try_seeds(guesser->clues, seeds, SEEDS_PER_BATCH,
		                    &guesser->lineage.finding)) {
			guesser->lineage.parent = before;
			return true;
		}
	}
	return false;
}

static bool try_known_parent(struct guesser *guesser, uint32_t step)
{
	if (step == 0)
		guesser->generator = guesser->lineage.parent;
	return try_children(guesser, &guesser->generator, SEEDS_PER_STEP);
}

static bool try_common_parent(struct guesser *guesser, uint32_t step)
{
	mt19937_seed(&guesser->generator, common_seeds[step]);
	return try_children(guesser, &guesser->generator, SEEDS_PER_COMMON_PARENT);
}

static bool try_common_seeds(struct guesser *guesser, UNUSED uint32_t step)
{
	struct finding *finding = &guesser->lineage.finding;

	for (unsigned i = 0; i < COMMON_SEED_COUNT; i++) {
		if (clues_try_ranks(guesser->clues, common_seeds[i], finding))
			return true;
	}
	return clues_try_seeds(guesser->clues, common_seeds, COMMON_SEED_COUNT, finding);
}

/* Another rank of the sampler that was found last, or one of its next epochs. */
static bool try_last_rank_seed(struct guesser *guesser, UNUSED uint32_t step)
{
	struct finding *finding = &guesser->lineage.finding;

	for (uint32_t epochs = 0; epochs < RANK_SEEDS_PER_STEP; epochs++) {
		if (clues_try_ranks(guesser->clues, finding->seed + epochs, finding))
			return true;
	}
	return false;
}

/* An epoch uses two shuffles' worth of output, and other loaders may share the generator. */
static uint32_t generator_reach(const struct guesser *guesser)
{
	return 4 * guesser->lineage.count;
}

static bool try_last_generator(struct guesser *guesser, uint32_t step)
{
	uint32_t left = generator_reach(guesser) - step * OUTPUTS_PER_STEP;

	if (step == 0)
		guesser->generator = guesser->lineage.finding.generator;
	return clues_try_stream(guesser->clues, &guesser->generator, MIN(left, OUTPUTS_PER_STEP),
	                        &guesser->lineage.finding);
}

static bool try_small_rank_seeds(struct guesser *guesser, uint32_t step)
{
	for (uint32_t i = 0; i < RANK_SEEDS_PER_STEP; i++) {
		if (clues_try_ranks(guesser->clues, step * RANK_SEEDS_PER_STEP + i,
		                    &guesser->lineage.finding))
			return true;
	}
	return false;
}

static bool try_small_seeds(struct guesser *guesser, uint32_t step)
{
	struct finding *finding = &guesser->lineage.finding;
	uint32_t seeds[SEEDS_PER_BATCH];

	for (unsigned done = 0; done < SEEDS_PER_STEP; done += SEEDS_PER_BATCH) {
		for (unsigned i = 0; i < SEEDS_PER_BATCH; i++)
			seeds[i] = step * SEEDS_PER_STEP + done + i;
		if (!clues_try_seeds(guesser->clues, seeds, SEEDS_PER_BATCH, finding))
			continue;
		/* A seed this small was typed and not drawn: this is a sampler's first rank. */
		if (finding->seeding == SEEDED_EACH_EPOCH)
			finding->seeding = SEEDED_BY_EPOCH;
		return true;
	}
	return false;
}

struct phase {
	bool (*try)(struct guesser *guesser, uint32_t step);
	uint32_t steps;
	bool finds_parent;
};

/* The present phase, which after the last has nothing to try. */
static struct phase phase_of(const struct guesser *guesser)
{
	const struct phase phases[] = {
		{try_common_seeds, 1, false},
		{try_last_rank_seed, guesser->lineage.finding.seeding == SEEDED_BY_EPOCH, false},
		{try_known_parent, guesser->lineage.parentage == PARENT_KNOWN ? 16 : 0, true},
		{try_last_generator, DIVIDE_UP(generator_reach(guesser), OUTPUTS_PER_STEP), false},
		{try_small_rank_seeds, guesser->is_thorough ? 128 : 4, false},
		{try_small_seeds, 2, false},
		{try_common_parent, TRACED_PARENTS, true},
		{NULL, 0, false},
	};

	return phases[guesser->phase];
}

void guesser_rewind(struct guesser *guesser)
{
	guesser->phase = guesser->progress = 0;
}

bool guesser_has_guesses(const struct guesser *guesser)
{
	return phase_of(guesser).try;
}

bool guesser_guess(struct guesser *guesser)
{
	struct phase phase = phase_of(guesser);

	if (phase.try(guesser, guesser->progress++)) {
		guesser->lineage.parentage = phase.finds_parent ? PARENT_KNOWN : PARENT_UNSOUGHT;
		return true;
	}
	while (guesser_has_guesses(guesser) && guesser->progress >= phase_of(guesser).steps) {
		guesser->phase++;
		guesser->progress = 0;
	}
	return false;
}

bool guesser_can_trace(const struct guesser *guesser)
{
	const struct lineage *lineage = &guesser->lineage;

	return !guesser_has_guesses(guesser) && lineage->count > 0 &&
	       lineage->finding.seeding == SEEDED_EACH_EPOCH &&
	       lineage->parentage == PARENT_UNSOUGHT;
}

void guesser_trace(struct guesser *guesser)
{
	struct lineage *lineage = &guesser->lineage;
	uint32_t step = guesser->progress++;

	if (step % TRACED_STEPS == 0)
		mt19937_seed(&guesser->generator, common_seeds[step / TRACED_STEPS]);
	for (uint32_t i = 0; i < OUTPUTS_PER_STEP; i++) {
		if (mt19937_next(&guesser->generator) == lineage->finding.seed) {
			lineage->parentage = PARENT_KNOWN;
			lineage->parent = guesser->generator;
			guesser_rewind(guesser);
			return;
		}
	}
	if (guesser->progress == TRACED_PARENTS * TRACED_STEPS)
		lineage->parentage = PARENT_UNKNOWN;
}
