#include "cache/predict/shuffle/reader.h"

/* The sieve looks at 664 positions, and a sample may be several files. */
#define RECORD_OPENS 4096

#define ORDER_NEAR_NODES 4
#define ORDER_OPENS_BACK 3
#define ORDER_PROOF_OPENS 4

#define LOCATING_READS 5

static uint32_t recent_open(const struct reader *reader, unsigned age)
{
	if (age >= reader->recent_count)
		return NO_NODE;
	return reader->recent[(reader->recent_count - 1 - age) % RECENT_OPENS];
}

/* Looks a few opens back, since the files of one sample may be in several folders. */
static bool continues_path_order(const struct reader *reader, uint32_t node)
{
	for (unsigned age = 0; age < MIN(ORDER_OPENS_BACK, reader->recent_count); age++) {
		if (node - recent_open(reader, age) - 1 < ORDER_NEAR_NODES)
			return true;
	}
	return false;
}

bool reader_note(struct reader *reader, const struct access *access, uint64_t now)
{
	reader->last_seen = now;
	if (access->node == recent_open(reader, 0))
		return false;
	reader->opens_in_order =
		continues_path_order(reader, access->node) ? reader->opens_in_order + 1 : 0;

	/* Whatever pass was being predicted has ended, so this may be an epoch's first read. */
	if (!access->predicted && (uint16_t)reader->predicted == UINT16_MAX && !reader->loader)
		reader_forget(reader);
	reader->predicted = reader->predicted << 1 | access->predicted;
	reader->recent[reader->recent_count++ % RECENT_OPENS] = access->node;

	if (reader->open_count++ == 0)
		reader->began = now;
	if (reader->opens_in_order >= ORDER_PROOF_OPENS ||
	    (reader->record.count < RECORD_OPENS && array_push(&reader->record, access->node) < 0))
		reader_forget(reader);
	return true;
}

void reader_forget(struct reader *reader)
{
	reader->open_count = reader->record.count = 0;
}

bool reader_is_blind(const struct reader *reader)
{
	unsigned opens = MIN(reader->recent_count, RECENT_OPENS);

	return !reader->loader && reader->open_count >= TELLING_OPENS &&
	       ((unsigned)__builtin_popcount(reader->predicted) < opens / 2 ||
	        (reader->open_count < RECENT_OPENS &&
	         __builtin_popcount(reader->predicted & 0xff) < 4));
}

uint32_t reader_latest_open(const struct reader *reader)
{
	return recent_open(reader, 0);
}

bool reader_has_opened(const struct reader *reader, uint32_t node)
{
	for (unsigned age = 0; age < RECENT_OPENS; age++) {
		if (recent_open(reader, age) == node)
			return true;
	}
	return false;
}

/* The latest different items that it has read since the record began, the latest last. */
static bool latest_items(const struct reader *reader, const struct dataset *dataset,
                         uint32_t items[LOCATING_READS])
{
	unsigned missing = LOCATING_READS;

	for (unsigned age = 0; age < MIN(reader->open_count, RECENT_OPENS) && missing > 0; age++) {
		uint32_t item = dataset_item(dataset, recent_open(reader, age));

		if (!(item & ITEM_UNSURE) && (missing == LOCATING_READS || item != items[missing]))
			items[--missing] = item;
	}
	return missing == 0;
}

/* Batches put gaps among the reads, but at least two of the four steps are a plain stride. */
bool reader_locate(const struct reader *reader, const struct dataset *dataset,
                   struct permutation *permutation, uint32_t first, uint32_t reach,
                   struct place *place)
{
	uint32_t items[LOCATING_READS], strides = 0;

	if (!latest_items(reader, dataset, items))
		return false;
	*place = (struct place){
		.position = permutation_find(permutation, items[0], first, 1, reach),
		.stride = UINT32_MAX,
		.node = dataset_node(dataset, items[LOCATING_READS - 1]),
	};
	for (unsigned i = 1; i < LOCATING_READS && place->position != NO_POSITION; i++) {
		uint32_t position =
			permutation_find(permutation, items[i], place->position, 1, reach);
		uint32_t step = position - place->position;

		strides = step < place->stride ? 1 : strides + (step == place->stride);
		place->stride = MIN(place->stride, step);
		place->position = position;
	}
	return place->position != NO_POSITION && strides >= 2;
}
