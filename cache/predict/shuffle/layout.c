#include "cache/predict/shuffle/layout.h"

#include <stdlib.h>
#include <string.h>

/* A signature comes from the positions below this, so all larger batches look alike. */
#define POSITIONS (400 + 2 * SIGNATURE_BITS + SIEVE_LAG)
#define MAX_UNKNOWN_BITS 6
#define MAX_LONE_READERS 4

#define NOT_WORKED_OUT 0

struct layout {
	const struct candidate *candidate;
	uint16_t first_trail, workers, batch;
	uint16_t peek;    /* reads before the epoch */
	uint16_t skipped; /* outputs before the shuffle */
	uint16_t parts_left;
	enum tier tier;
	uint8_t way;
	bool in_round;
};

static const uint16_t usual_batches[] = {8, 16, 32, 64, 128, 256};
static const uint16_t round_batches[] = {1,   2,   3,   4,   5,   6,   10,  12,  20,  24,  30,
                                         40,  48,  50,  56,  60,  80,  96,  100, 112, 120, 160,
                                         192, 200, 224, 250, 320, 384, 400, 500, 512};

/*
 * A pair leaves (2^32 / items)^2 seeds for each layout. From these sizes on, that comes to at
 * most half of all seeds for a whole tier, which makes up for needing 230 more reads.
 */
static const uint32_t least_paired_items[TIER_COUNT] = {200000, 250000, 600000, 4000000};

static enum tier tier_of_batch(unsigned batch)
{
	for (size_t i = 0; i < ARRAY_SIZE(usual_batches); i++) {
		if (batch == usual_batches[i])
			return TIER_USUAL;
	}
	for (size_t i = 0; i < ARRAY_SIZE(round_batches); i++) {
		if (batch == round_batches[i])
			return TIER_ROUND;
	}
	return TIER_ANY;
}

static int add_to_tier(struct layouts *layouts, struct layout layout, enum tier tier)
{
	uint32_t items = layout.candidate->dataset.count;

	layout.parts_left = SIEVE_PARTS;
	layout.tier = tier;
	layout.way =
		(items % 2 ? WAY_ODD : 0) | (items >= least_paired_items[tier] ? WAY_PAIRED : 0);
	return array_push(&layouts->all, layout);
}

/* Adds the layout for shuffle=True and, a tier later, for a generator= with an uncommon seed. */
static int add(struct layouts *layouts, struct layout layout, unsigned tier)
{
	tier += !layout.candidate->is_likely;
	if (add_to_tier(layouts, layout, MIN(tier, TIER_ANY)) < 0)
		return -ENOMEM;
	layout.skipped = LOADER_OUTPUTS;
	return add_to_tier(layouts, layout, CLAMP(tier + 1, TIER_ROUND, TIER_ANY));
}

static int add_workers(struct layouts *layouts, const struct candidate *candidate,
                       unsigned known_batch)
{
	struct layout layout = {.candidate = candidate, .workers = candidate->trails.count};
	struct layout half = {.candidate = candidate, .workers = layout.workers / 2};
	int status = 0;

	for (layout.batch = 1; layout.batch < POSITIONS && status == 0; layout.batch++) {
		enum tier tier = tier_of_batch(layout.batch);

		status = add(layouts, layout, layout.batch == known_batch ? TIER_KNOWN : tier);

		/* Two loaders over one dataset, read side by side. */
		if (tier != TIER_USUAL || layout.workers % 2 != 0 || half.workers < 2)
			continue;
		half.batch = layout.batch;
		for (unsigned turn = 0; turn < 2 && status == 0; turn++) {
			half.first_trail = turn * half.workers;
			status = add(layouts, half, TIER_ROUND);
		}
	}
	return status;
}

int layouts_add(struct layouts *layouts, const struct candidate *candidate, unsigned known_batch)
{
	size_t readers = candidate->trails.count;
	int status =
		readers > 1 ? add_workers(layouts, candidate, MIN(known_batch, POSITIONS - 1)) : 0;

	/* Processes with one parent may also be jobs of their own, without workers. */
	for (unsigned trail = 0; trail < MIN(readers, MAX_LONE_READERS); trail++) {
		for (unsigned peek = 0; peek < PEEK_COUNT && status == 0; peek++) {
			struct layout layout = {candidate, trail, 1, POSITIONS,
			                        .peek = peeks[peek]};

			status = add(layouts, layout,
			             TIER_USUAL + (peek > 1) + (peek > 0 && readers > 1));
		}
	}
	return status;
}

void layouts_clear(struct layouts *layouts)
{
	free(layouts->all.items);
	*layouts = (struct layouts){0};
}

size_t layouts_bytes(const struct layouts *layouts)
{
	return layouts->all.capacity * sizeof(struct layout);
}

static uint32_t item_at(const struct layout *layout, uint32_t position)
{
	uint32_t batch = position / layout->batch;
	uint32_t read =
		layout->peek + batch / layout->workers * layout->batch + position % layout->batch;
	const struct trail *trail =
		&layout->candidate->trails.items[layout->first_trail + batch % layout->workers];

	return read < trail->items.count ? trail->items.items[read] : NO_ITEM;
}

/*
 * The place from which the shuffle took the item at @position, or something with ITEM_UNSURE. An
 * item below its position was swapped away when the shuffle passed it, perhaps more than once.
 */
static uint32_t place_of(const struct layout *layout, uint32_t position, uint32_t places[POSITIONS])
{
	uint32_t place = places[position];

	if (place != NOT_WORKED_OUT)
		return place;
	for (place = item_at(layout, position); place < position;) {
		uint32_t moved_to = place_of(layout, place, places);

		place = moved_to > place ? moved_to : NO_ITEM;
	}
	return places[position] = place;
}

/* False while too few of the reads are in. */
static bool sign(const struct layout *layout, uint32_t places[POSITIONS],
                 struct signature *signature)
{
	*signature = (struct signature){0};
	for (unsigned bit = 0; bit < SIGNATURE_BITS; bit++) {
		uint32_t position = sieve_output(layout->way, bit) - layout->skipped;
		uint32_t early = place_of(layout, position, places);
		uint32_t late = place_of(layout, position + SIEVE_LAG, places);

		signature->bits = signature->bits << 1 | ((early ^ late) & 1);
		signature->unknown = signature->unknown << 1 | !!((early | late) & ITEM_UNSURE);
	}
	return __builtin_popcount(signature->unknown) <= MAX_UNKNOWN_BITS;
}

static bool find_residue(const struct layout *layout, uint32_t output, uint32_t places[POSITIONS],
                         struct residue *residue)
{
	uint32_t position = output - layout->skipped, place = place_of(layout, position, places);

	*residue = (struct residue){place - position, layout->candidate->dataset.count - position};
	return !(place & ITEM_UNSURE);
}

/* Puts the layout into the sieve, if its reads are in. */
static bool join(struct layout *layout, struct sieve *sieve)
{
	uint32_t places[POSITIONS] = {NOT_WORKED_OUT}, early = pair_output(layout->way);
	struct signature signature;
	struct pair pair;

	if (!sign(layout, places, &signature))
		return false;
	if (layout->way & WAY_PAIRED) {
		if (item_at(layout, early + PAIR_LAG - layout->skipped) == NO_ITEM)
			return false;
		if (!find_residue(layout, early, places, &pair.early) ||
		    !find_residue(layout, early + PAIR_LAG, places, &pair.late)) {
			/* A file with two names, say. All the seeds have to be sieved. */
			layout->way &= ~WAY_PAIRED;
			return false;
		}
		if (!sieve_add_pair(sieve, pair))
			return false;
	}
	sieve_want(sieve, signature);
	return true;
}

static bool gather(struct layouts *layouts, enum tier tier, unsigned way, struct sieve *sieve)
{
	bool is_set_up = false, any = false;

	for (size_t i = 0; i < layouts->all.count; i++) {
		struct layout *layout = &layouts->all.items[i];
		bool is_due = layout->tier == tier && layout->way == way && layout->parts_left > 0;

		if (is_due && !is_set_up)
			sieve_init(sieve, way);
		is_set_up |= is_due;
		layout->in_round = is_due && join(layout, sieve);
		any |= layout->in_round;
	}
	return any;
}

static bool has_tier(const struct layouts *layouts, enum tier tier, unsigned most_parts_left)
{
	for (size_t i = 0; i < layouts->all.count; i++) {
		const struct layout *layout = &layouts->all.items[i];

		if (layout->tier == tier && layout->parts_left <= most_parts_left)
			return true;
	}
	return false;
}

bool layouts_have_tried(const struct layouts *layouts, enum tier tier)
{
	return has_tier(layouts, tier, 0);
}

bool layouts_begin_round(struct layouts *layouts, enum tier last_tier, struct sieve *sieve,
                         struct round *round)
{
	for (enum tier tier = 0; tier <= last_tier; tier++) {
		for (unsigned turn = 0; turn < WAY_COUNT; turn++) {
			unsigned way = (layouts->next_way + turn) % WAY_COUNT;

			if (!gather(layouts, tier, way, sieve))
				continue;
			layouts->next_way = way + 1;
			*round = (struct round){tier, layouts->next_part[tier][way]};
			return true;
		}
		/* Its reads are about to come in, which is no time to start on worse guesses. */
		if (has_tier(layouts, tier, SIEVE_PARTS) && !layouts_have_tried(layouts, tier))
			break;
	}
	return false;
}

void layouts_end_round(struct layouts *layouts, const struct sieve *sieve, struct round round,
                       unsigned parts)
{
	layouts->next_part[round.tier][sieve->way] = (round.first_part + parts) % SIEVE_PARTS;
	for (size_t i = 0; i < layouts->all.count; i++) {
		struct layout *layout = &layouts->all.items[i];

		if (layout->in_round)
			layout->parts_left -= MIN(parts, layout->parts_left);
	}
}
