/* The stored blocks that the cache holds or wants, and which of them to give up first. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"
#include "base/map.h"
#include "cache/schedule/piece.h"

enum entry_state {
	ENTRY_ABSENT,
	ENTRY_LOADING,
	ENTRY_READY,
};

/* Where a block that nobody is using lies, in the order in which blocks are given up. */
enum rack {
	/* The newest goes first: under a cycle or a shuffle, what was just read is due last. */
	RACK_SPARE,
	RACK_PROVEN,  /* read again although nothing predicted it */
	RACK_AWAITED, /* due before some horizon, and not yet passed by the sweep */
	RACK_RECENT,  /* just used: the rest of the block or of its file is likely to follow */
	RACK_COUNT,
	RACK_NONE = RACK_COUNT,
};

struct block_entry {
	struct map_entry place; /* by piece_key() */
	struct list link;       /* ready: in its rack; absent: in the queue, if at all */
	struct list claims;
	uint8_t *data;
	uint64_t checksum; /* of its block */
	uint64_t used_at;
	uint32_t bytes;
	uint32_t holds;   /* readers that wait for it or use it */
	uint32_t due;     /* claims in state CLAIM_DUE */
	uint32_t pins;    /* claims in state CLAIM_PINNED */
	uint32_t sharers; /* files in it that the kernel has yet to take */
	/* Of its last read: the process, its number, and the sample's position. */
	uint32_t reader, read_number, position;
	uint8_t state;
	uint8_t rack;
	uint8_t slice;
	bool verified; /* no bit-field: while it loads, its fetch sets this without the lock */
	bool touched : 1;
	bool proven : 1;
	bool expected : 1; /* its latest read was predicted */
	bool spent : 1;    /* the kernel has it, so it need not be kept */
	bool damaged : 1;  /* it failed its checksum, and goes once nobody holds it */
};

struct block_table {
	uint64_t capacity_bytes;
	uint64_t recent_limit_bytes;
	uint64_t used_bytes; /* data, also when in flight, and all bookkeeping */
	uint64_t data_bytes;
	uint64_t slice_count;

	/* Time is counted in bytes served. A block unused for stale_after has left the workload. */
	uint64_t now;
	uint64_t stale_after;

	struct map entries;
	struct list racks[RACK_COUNT];
	uint64_t rack_bytes[RACK_COUNT];
	struct list queue; /* absent blocks to fill the cache with, in the order of the disk */
	uint64_t queued_bytes;
};

/* An entry with its share of the table, and what malloc() adds to an allocation. */
#define ENTRY_OVERHEAD_BYTES (sizeof(struct block_entry) + 32)
#define ALLOCATION_OVERHEAD_BYTES 16

void block_table_init(struct block_table *blocks, uint64_t image_bytes);
void block_table_destroy(struct block_table *blocks);

struct block_entry *block_table_find(struct block_table *blocks, uint64_t key);

/* Finds or adds an entry, to be claimed, held or queued at once. NULL if out of memory. */
struct block_entry *block_table_get(struct block_table *blocks, const struct piece *piece);

/* Moves an entry to where it belongs after a change, which may free it. */
void block_table_settle(struct block_table *blocks, struct block_entry *entry);

/* Queueing has no effect on an entry that is queued, loading or ready. */
void block_table_queue(struct block_table *blocks, struct block_entry *entry);
void block_table_unqueue(struct block_table *blocks, struct block_entry *entry);

void block_table_begin_load(struct block_table *blocks, struct block_entry *entry);

/* Makes a loading or ready entry absent. The caller settles it. */
void block_table_drop_data(struct block_table *blocks, struct block_entry *entry);

/* Makes a resting entry the newest of its rack. */
void block_table_refresh(struct block_table *blocks, struct block_entry *entry);

/* How much can be fetched ahead of need, by giving up resting blocks other than the recent. */
uint64_t block_table_room_ahead(const struct block_table *blocks);

/* Whether a good part of the capacity is empty, or some of it stale. */
bool block_table_has_unused_room(struct block_table *blocks);

/* Gives up stale blocks until @bytes more fit beside a full rack of recent ones. */
bool block_table_make_room_from_stale(struct block_table *blocks, uint64_t bytes);

/* Gives up any resting blocks until @bytes more fit. */
bool block_table_make_room(struct block_table *blocks, uint64_t bytes);

static inline bool block_table_is_queued(const struct block_entry *entry)
{
	return entry->state == ENTRY_ABSENT && !list_is_empty(&entry->link);
}

/* Only in a damaged index can an entry have the key of a piece and hold something else. */
static inline bool entry_holds(const struct block_entry *entry, const struct piece *piece)
{
	return entry->bytes == piece_held_bytes(piece) && entry->slice == piece->slice;
}

/* The part of the image that a fetch of it has to cover. */
static inline uint64_t entry_start(const struct block_entry *entry)
{
	return entry->place.key - entry->slice;
}

static inline uint64_t entry_end(const struct block_entry *entry)
{
	return entry_start(entry) + (entry->slice ? BLOCK_BYTES : entry->bytes);
}
