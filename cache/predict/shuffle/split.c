#include "cache/predict/shuffle/split.h"

#include "cache/predict/shuffle/guesser.h"

#define ITEMS_PER_STEP (1 << 18)
#define MAX_STRIDE 64
/* Chance would have put this many reads into the files beyond the slice. */
#define MISSING_READS 12

static enum split_verdict judge(struct split_search *search)
{
	const struct candidate *candidate = search->candidate;
	uint64_t files = candidate->dataset.count, reads = 0, in_order = 0, adjacent = 0;
	uint32_t last = 0, lowest = UINT32_MAX, highest = 0;

	for (size_t i = 0; i < candidate->trails.count; i++) {
		const struct trail *trail = &candidate->trails.items[i];

		/* The first few may have been peeks at the whole dataset. */
		for (size_t read = 2; read < trail->items.count; read++) {
			uint32_t item = trail->items.items[read], position;

			if (item & ITEM_UNSURE)
				continue;
			position = permutation_position(search->permutation, item);
			in_order += position - last <= MAX_STRIDE;
			adjacent += position - last == 1;
			lowest = MIN(lowest, position);
			highest = MAX(highest, position);
			last = position;
			reads++;
		}
	}
	search->reach = highest + 1;
	search->read_count = reads;
	if (in_order > reads / 2)
		return adjacent == 0 && lowest < files / 2 ? SPLIT_STRIDED : SPLIT_IN_ORDER;
	return reads * (files - search->reach) > MISSING_READS * files ? SPLIT_SHUFFLED
	                                                               : SPLIT_UNDECIDED;
}

static void advance(struct split_search *search)
{
	uint32_t files = search->candidate->dataset.count;

	if (!search->permutation)
		search->permutation =
			permutation_of_seed(NULL, common_seeds[search->seeds_tried], files);
	if (search->permutation) {
		search->progress = MIN(search->progress + ITEMS_PER_STEP, files);
		permutation_at(search->permutation, search->progress - 1);
		if (search->progress < files)
			return;
	}
	if (search->permutation && permutation_invert(search->permutation) == 0)
		search->verdict = judge(search);
	if (search->verdict != SPLIT_UNDECIDED)
		return;
	permutation_put(search->permutation);
	search->permutation = NULL;
	search->progress = 0;
	if (++search->seeds_tried == COMMON_SEED_COUNT)
		search->verdict = SPLIT_NONE;
}

void split_search_step(struct split_search *search)
{
	for (uint32_t items = 0; items < ITEMS_PER_STEP && search->verdict == SPLIT_UNDECIDED;
	     items += search->candidate->dataset.count)
		advance(search);
}

struct sizes {
	uint32_t *values;
	unsigned count;
	uint64_t low, high;
};

static void offer(struct sizes *sizes, uint64_t size)
{
	for (unsigned i = 0; i < sizes->count; i++) {
		if (sizes->values[i] == size)
			return;
	}
	if (size >= sizes->low && size <= sizes->high && sizes->count < MAX_SPLIT_SIZES)
		sizes->values[sizes->count++] = size;
}

/* Scripts round either slice down, and random_split() itself gives what is left to the first. */
static void offer_percentages(struct sizes *sizes, uint64_t files, unsigned step)
{
	for (unsigned percent = step; percent < 100; percent += step) {
		offer(sizes, files * percent / 100);
		offer(sizes, DIVIDE_UP(files * percent, 100));
	}
}

unsigned split_sizes(const struct split_search *search, uint32_t sizes[MAX_SPLIT_SIZES])
{
	uint64_t files = search->candidate->dataset.count, reach = search->reach;
	struct sizes offered = {
		.values = sizes,
		.low = reach,
		.high = MIN(reach + reach * MISSING_READS / search->read_count, files - 1),
	};

	offer_percentages(&offered, files, 5);
	if (offered.count > 0 && files % 20 == 0)
		return offered.count;
	for (uint64_t unit = 10000; unit >= 100; unit /= 10) {
		offer(&offered, files - ROUND_DOWN(files - reach, unit));
		offer(&offered, ROUND_UP(reach, unit));
		if (unit == 1000)
			offer_percentages(&offered, files, 1);
	}
	return offered.count;
}
