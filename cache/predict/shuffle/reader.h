/* One process's opens, kept from where an epoch of unknown order seems to have begun. */
#pragma once

#include "base/array.h"
#include "base/map.h"
#include "cache/predict/predictor.h"
#include "cache/predict/shuffle/dataset.h"

#define RECENT_OPENS 32
/* With this many opens on record, a reader is worth looking into. */
#define TELLING_OPENS 12

struct loader;

/* Times are counts of all the opens so far. */
struct reader {
	struct map_entry process;
	struct list link;
	uint64_t last_seen;

	uint64_t began;                /* the time of the first open on record */
	uint64_t open_count;           /* since then */
	ARRAY(uint32_t) record;        /* the first few thousand of those */
	uint32_t recent[RECENT_OPENS]; /* a ring of the latest */
	uint64_t recent_count;
	uint32_t predicted; /* a bit for each recent open, the latest lowest */
	unsigned opens_in_order;

	/* The rest belongs to the loader that it is following, if any. */
	struct loader *loader;
	uint32_t next, stride; /* in the loader's permutation */
	uint32_t landing;      /* where it may have jumped to */
	uint32_t jump;         /* what it skips after each batch */
	uint32_t last_node;
	unsigned misses;
};

typedef ARRAY(struct reader *) reader_array;

/* Where a reader is in a permutation. */
struct place {
	uint32_t position; /* of its latest read */
	uint32_t stride;
	uint32_t node;
};

/* False for a repeat of the open before, which is ignored. */
bool reader_note(struct reader *reader, const struct access *access, uint64_t now);

/* The next open begins a new record. */
void reader_forget(struct reader *reader);

/* Whether it is reading in an order that nobody has predicted. */
bool reader_is_blind(const struct reader *reader);
uint32_t reader_latest_open(const struct reader *reader);
bool reader_has_opened(const struct reader *reader, uint32_t node);

/* Looks for its latest reads among @reach positions from @first on. */
bool reader_locate(const struct reader *reader, const struct dataset *dataset,
                   struct permutation *permutation, uint32_t first, uint32_t reach,
                   struct place *place);
