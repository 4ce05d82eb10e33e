#include "cache/predict/shuffle/clue.h"

#include <string.h>

#include "cache/predict/shuffle/file_list.h"
#include "cache/predict/shuffle/lanes.h"

#define MAX_RANKS 256
#define MAX_STRIDE 512 /* ranks, times workers if the batch size is 1 */
#define MIN_AGREEING 6

/* Where in the shuffle a process reads. */
struct pace {
	uint32_t first;
	uint32_t stride;
	uint32_t batch;
};

/* At each position the shuffle swaps in the item from this place. */
static uint32_t place_drawn(uint32_t output, uint32_t position, uint32_t count)
{
	return position + output % (count - position);
}

/* An item that is not below its position had never moved, so it is its own place. */
static bool tells_place(uint32_t item, uint32_t position)
{
	return item >= position && !(item & ITEM_UNSURE);
}

static bool agrees(const struct clue *clue, struct mt19937 generator, struct pace pace)
{
	uint32_t drawn = 0, agreeing = 0;

	for (uint32_t i = 0; i < CLUE_READS; i++) {
		uint32_t turn = i / pace.batch * pace.batch * clue->workers + i % pace.batch;
		uint32_t position = pace.first + turn * pace.stride, item = clue->items[i];

		if (position >= clue->count)
			return false;
		if (!tells_place(item, position))
			continue;
		mt19937_skip(&generator, position - drawn);
		drawn = position + 1;
		if (place_drawn(mt19937_next(&generator), position, clue->count) != item)
			return false;
		agreeing++;
	}
	return agreeing >= MIN_AGREEING;
}

/* The clue's first read is at @first. Is there a stride and a batch size that give the rest? */
static bool agrees_from(const struct clue *clue, const struct mt19937 *generator, uint32_t first)
{
	uint32_t second = clue->items[1];
	struct mt19937 ahead = *generator;

	mt19937_skip(&ahead, first + 1);
	for (uint32_t stride = 1; stride <= MAX_STRIDE && first + stride < clue->count; stride++) {
		uint32_t place = place_drawn(mt19937_next(&ahead), first + stride, clue->count);

		if (place != second && (stride > 1 || tells_place(second, first + 1)))
			continue;
		for (uint32_t batch = CLUE_READS; batch >= 2; batch--) {
			if (agrees(clue, *generator, (struct pace){first, stride, batch}))
				return true;
		}
	}
	return false;
}

/* The next clue after @clue, or the first, whose first read @output would draw at @position. */
static const struct clue *next_drawn(const clue_array *clues, const struct clue *clue,
                                     uint32_t output, uint32_t position)
{
	uint32_t count = 0, place = 0;

	for (clue = clue ? clue + 1 : clues->items; clue < clues->items + clues->count; clue++) {
		if (clue->count != count) {
			count = clue->count;
			place = place_drawn(output, position, count);
		}
		if (place == (clue->items[0] & ~ITEM_UNSURE))
			return clue;
	}
	return NULL;
}

/* Tries @generator, whose output for @position is @output. */
static bool try_generator(const clue_array *clues, const struct mt19937 *generator, uint32_t output,
                          uint32_t position, struct finding *finding)
{
	for (const struct clue *clue = NULL; (clue = next_drawn(clues, clue, output, position));) {
		if (agrees_from(clue, generator, position)) {
			finding->dataset = clue->dataset;
			finding->generator = *generator;
			return true;
		}
	}
	return false;
}

/* @middle is word MT19937_MIDDLE of the seed's state, which is all that costs time. */
static bool try_seed(const clue_array *clues, uint32_t seed, uint32_t middle,
                     struct finding *finding)
{
	uint32_t word = seed;

	for (uint32_t skipped = 0; skipped <= LOADER_OUTPUTS; skipped++) {
		uint32_t following = MT19937_STEP(word, skipped + 1);
		uint32_t output = mt19937_temper(mt19937_twist(word, following, middle));

		if (skipped % LOADER_OUTPUTS == 0 && next_drawn(clues, NULL, output, 0)) {
			struct mt19937 generator;

			mt19937_seed(&generator, seed);
			mt19937_skip(&generator, skipped);
			if (try_generator(clues, &generator, output, 0, finding)) {
				finding->seeding = skipped ? SEEDED_ONCE : SEEDED_EACH_EPOCH;
				finding->seed = seed;
				return true;
			}
		}
		word = following;
		middle = MT19937_STEP(middle, MT19937_MIDDLE + skipped + 1);
	}
	return false;
}

bool clues_try_seeds(const clue_array *clues, const uint32_t *seeds, size_t count,
                     struct finding *finding)
{
	struct lanes lanes = {0};

	for (; count > 0; seeds += lanes.count, count -= lanes.count) {
		lanes.count = MIN(count, LANE_COUNT);
		memcpy(lanes.words, seeds, lanes.count * sizeof(*seeds));
		lane_loops_best()->advance(&lanes, 0, MT19937_MIDDLE);
		for (size_t i = 0; i < lanes.count; i++) {
			if (try_seed(clues, seeds[i], lanes.words[i], finding))
				return true;
		}
	}
	return false;
}

bool clues_try_ranks(const clue_array *clues, uint32_t seed, struct finding *finding)
{
	struct mt19937 generator, ahead;

	mt19937_seed(&generator, seed);
	ahead = generator;
	for (uint32_t rank = 0; rank < MAX_RANKS; rank++) {
		if (try_generator(clues, &generator, mt19937_next(&ahead), rank, finding)) {
			finding->seeding = SEEDED_BY_EPOCH;
			finding->seed = seed;
			return true;
		}
	}
	return false;
}

bool clues_try_stream(const clue_array *clues, struct mt19937 *generator, uint32_t count,
                      struct finding *finding)
{
	for (; count > 0; count--, generator->used++) {
		if (generator->used == MT19937_WORDS)
			mt19937_refill(generator);
		if (try_generator(clues, generator,
		                  mt19937_temper(generator->words[generator->used]), 0, finding)) {
			finding->seeding = SEEDED_ONCE;
			return true;
		}
	}
	return false;
}
