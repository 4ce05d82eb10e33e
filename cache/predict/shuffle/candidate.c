#include "cache/predict/shuffle/candidate.h"

#include <stdlib.h>
#include <string.h>

/* A reader keeps to a dataset if at least one in this many of its opens is of it. */
#define OPENS_PER_ITEM 6
#define MAX_PEEKING_READERS 4

const uint16_t peeks[PEEK_COUNT] = {0, 1, 2, 4, 8, 16, 32, 64, 128, 256};

static int trail_update(struct trail *trail, const struct dataset *dataset)
{
	while (trail->opens_taken < trail->reader->record.count) {
		uint32_t item =
			dataset_item(dataset, trail->reader->record.items[trail->opens_taken++]);
		size_t count = trail->items.count;

		if (item == NO_ITEM || (count > 0 && item == trail->items.items[count - 1]))
			continue;
		if (array_push(&trail->items, item) < 0)
			return -ENOMEM;
	}
	return 0;
}

int candidate_init(struct candidate *candidate, struct dataset dataset, const reader_array *readers)
{
	*candidate = (struct candidate){.dataset = dataset_share(dataset)};
	if (array_reserve(&candidate->trails, readers->count) < 0)
		return -ENOMEM;
	for (size_t i = 0; i < readers->count; i++) {
		struct trail trail = {.reader = readers->items[i]};
		int status = trail_update(&trail, &dataset);

		if (status == 0 && trail.items.count * OPENS_PER_ITEM >= trail.opens_taken) {
			candidate->trails.items[candidate->trails.count++] = trail;
			continue;
		}
		free(trail.items.items);
		if (status < 0)
			return status;
	}
	return 0;
}

void candidate_destroy(struct candidate *candidate)
{
	for (size_t i = 0; i < candidate->trails.count; i++)
		free(candidate->trails.items[i].items.items);
	free(candidate->trails.items);
	dataset_put(candidate->dataset);
}

int candidate_update(struct candidate *candidate)
{
	for (size_t i = 0; i < candidate->trails.count; i++) {
		if (trail_update(&candidate->trails.items[i], &candidate->dataset) < 0)
			return -ENOMEM;
	}
	return 0;
}

size_t candidate_read_count(const struct candidate *candidate)
{
	size_t count = 0;

	for (size_t i = 0; i < candidate->trails.count; i++)
		count += candidate->trails.items[i].items.count;
	return count;
}

int candidate_add_clues(const struct candidate *candidate, unsigned number, clue_array *clues)
{
	struct clue clue = {number, candidate->dataset.count, candidate->trails.count, {0}};

	for (size_t i = 0; i < candidate->trails.count; i++) {
		const struct trail *trail = &candidate->trails.items[i];

		for (unsigned peek = 0; peek < (i < MAX_PEEKING_READERS ? PEEK_COUNT : 1); peek++) {
			if (trail->items.count < (size_t)peeks[peek] + CLUE_READS)
				break;
			memcpy(clue.items, trail->items.items + peeks[peek], sizeof(clue.items));
			if (array_push(clues, clue) < 0)
				return -ENOMEM;
		}
	}
	return 0;
}
