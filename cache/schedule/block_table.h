/*
 * The stored blocks that the cache holds or wants. An entry is in one of four states:
 *
 *   absent    it has no data, and exists only while a reader holds it or a plan claims it
 *   loading   one fetch owns its data, and sets them without the lock
 *   ready     it is on an eviction list, unless a reader holds it, or a claim pins it and it has no
 *             copy in the scratch file
 *   spilled   its data are in the scratch file, for as long as a reader holds it or a claim pins it
 *
 * used_bytes is the sum of all entries, of the data that are in memory or on their way there, and
 * of what others have charged. It exceeds the capacity only by what readers wait for or hold, and
 * by bookkeeping until the next fetch makes room. block_table_check() asserts the states and sums.
 */
#pragma once

#include <stdatomic.h>

#include "base/map.h"
#include "cache/schedule/eviction.h"
#include "cache/schedule/piece.h"
#include "cache/schedule/scratch.h"

enum block_state {
	BLOCK_ABSENT,
	BLOCK_LOADING,
	BLOCK_READY,
	BLOCK_SPILLED,
};

/* Written by plan.c, which calls block_settle() after each change. */
struct block_claims {
	struct list list;
	uint32_t due, pinned; /* how many are in these states */
};

/* Written by demand.c. */
struct last_read {
	uint32_t process;
	uint32_t number;   /* among all reads */
	uint32_t position; /* of the last sample that claimed the block */
	bool was_predicted;
};

struct block_entry {
	struct map_entry place; /* by piece_key() */
	uint8_t *data;          /* a holder may use them without the lock */
	uint64_t checksum;      /* of its block */
	uint32_t bytes;
	uint32_t holds;   /* readers that wait for it or use it */
	uint32_t sharers; /* files in it that the kernel has yet to take */
	uint32_t scratch_page, scratch_checksum;
	uint8_t slice;
	atomic_bool is_verified;
	uint8_t state : 2;
	bool has_slot : 1;      /* in the scratch file */
	bool is_spilling : 1;   /* it is loading into that slot, and not into memory */
	bool is_handed_off : 1; /* the kernel has it, so it need not be kept */
	bool is_detached : 1;   /* out of the table and its sums, until its last user lets go */

	struct eviction_node eviction;
	struct block_claims claims;
	struct last_read last_read;
};

struct block_table {
	struct map entries;
	uint64_t capacity_bytes;
	uint64_t used_bytes;
	uint64_t data_bytes;
	uint64_t slice_count;
	struct eviction eviction;
	struct scratch scratch;
};

/* An entry with its share of the table, and what malloc() adds to an allocation. */
#define ENTRY_OVERHEAD_BYTES (sizeof(struct block_entry) + 32)
#define ALLOCATION_OVERHEAD_BYTES 16

/* @blocks is all zeros. */
void block_table_init(struct block_table *blocks, const struct index_summary *image);
void block_table_destroy(struct block_table *blocks);
void block_table_set_capacity(struct block_table *blocks, uint64_t bytes);

/* Counts others' bookkeeping against the capacity, or with negative @bytes no longer. */
void block_table_charge(struct block_table *blocks, int64_t bytes);
void block_table_check(const struct block_table *blocks, uint64_t charged_bytes, uint64_t claims);

struct block_entry *block_table_find(const struct block_table *blocks, uint64_t key);

/* Finds or adds an entry, to be held or claimed at once. NULL if out of memory. */
struct block_entry *block_table_get(struct block_table *blocks, const struct piece *piece);

/* How much can be fetched ahead of need, by evicting all but the recent blocks. */
uint64_t block_table_room_ahead(const struct block_table *blocks);

/* Whether a good part of the capacity is empty, or some block has expired. */
bool block_table_has_room_to_fill(const struct block_table *blocks);

/* Evicts expired blocks until @bytes more fit beside a full list of recent ones. */
bool block_table_make_room_to_fill(struct block_table *blocks, uint64_t bytes);

/* Evicts until @bytes more fit. */
bool block_table_make_room(struct block_table *blocks, uint64_t bytes);

/* Moves an entry to where it belongs after a change. This, and a release, may free it. */
void block_settle(struct block_table *blocks, struct block_entry *entry);

void block_hold(struct block_table *blocks, struct block_entry *entry);
void block_release(struct block_table *blocks, struct block_entry *entry);

/* With @spills, the scratch file must have room. */
void block_begin_load(struct block_table *blocks, struct block_entry *entry, bool spills);
void block_end_load(struct block_table *blocks, struct block_entry *entry, bool succeeded);

/* These need no lock. The first two are for the fetch. Gives 0 or -ENOMEM. */
int block_set_data(struct block_entry *entry, const uint8_t *data);
void block_set_scratch_checksum(struct block_entry *entry, uint32_t checksum);
void block_set_verified(struct block_entry *entry, bool is_verified);

/* A held entry has failed its checksum. Later reads get a new one. */
void block_detach(struct block_table *blocks, struct block_entry *entry);

/* Of a held entry: it is to be kept until the kernel has taken @added more of its files. */
void block_add_sharers(struct block_entry *entry, unsigned added);
void block_note_handoff(struct block_entry *entry, bool was_sharer);

/* Only in a damaged index can an entry have the key of a piece and hold something else. */
static inline bool block_matches(const struct block_entry *entry, const struct piece *piece)
{
	return entry->bytes == piece_held_bytes(piece) && entry->slice == piece->slice;
}

/* The part of the image that a fetch of it has to cover. */
static inline uint64_t block_start(const struct block_entry *entry)
{
	return entry->place.key - entry->slice;
}

static inline uint64_t block_end(const struct block_entry *entry)
{
	return block_start(entry) + (entry->slice ? BLOCK_BYTES : entry->bytes);
}
