/*
 * The eviction rules: which block in memory to give up first. The block table carries them out.
 *
 * A block that may be evicted is on one of four lists, oldest first. Stale blocks go before
 * all others. Then the lists go in turn, and in each the newest block: under a shuffle or a
 * cycle what was just read is due last, so this keeps a fixed part where LRU would keep nothing
 * of use. Recent blocks go last, and oldest first.
 *
 * Time is counted in bytes read.
 */
#pragma once

#include <stdint.h>

#include "base/list.h"

enum eviction_list {
	EVICT_SPARE,
	EVICT_REUSED, /* read again although nothing predicted it */
	EVICT_DUE,    /* due before some plan's horizon, and not yet passed by the arm */
	EVICT_RECENT, /* just read: the rest of the block or of its file is likely to follow */
	EVICT_NEVER,  /* on no list: not in memory, in use or pinned */
};

/* A block's part in this. */
struct eviction_node {
	struct list link;
	uint64_t used_at;
	uint32_t bytes; /* that evicting it frees */
	uint8_t list;
	bool is_recent, is_reused;
	bool was_read; /* since it was loaded */
};

#define READ_HISTORY_BITS 14

struct eviction {
	struct list lists[EVICT_NEVER];
	uint64_t list_bytes[EVICT_NEVER];
	uint64_t recent_limit_bytes;

	uint64_t now;
	uint64_t expires_after, expired_before;

	/* When a sample of all blocks was last read, in memory or not. */
	struct last_use {
		uint32_t hash;
		uint64_t at;
	} history[1 << READ_HISTORY_BITS];
	/* The longest time between two reads of a block that had to be fetched again. */
	uint64_t refault_distance, earlier_refault_distance;
	unsigned refaults;
};

/* @eviction is all zeros. @image_bytes is the sum of all blocks' node bytes. */
void eviction_init(struct eviction *eviction, uint64_t image_bytes);
void eviction_set_recent_limit(struct eviction *eviction, uint64_t bytes);

/* Makes the node that of a block which has never been in memory. It must be on no list. */
void eviction_node_init(struct eviction_node *node, uint32_t bytes);

/* The list for a block that is in memory, and neither in use nor pinned. */
enum eviction_list eviction_classify(const struct eviction_node *node, bool is_due);

/* Makes the node the newest of @list. */
void eviction_move(struct eviction *eviction, struct eviction_node *node, enum eviction_list list);

struct block_use {
	uint64_t key;
	enum eviction_list list; /* before the reader took hold of it */
	bool is_planned;
	bool resumes; /* the same sample as the read before */
};

void eviction_note_read(struct eviction *eviction, struct eviction_node *node,
                        struct block_use use);
void eviction_note_release(struct eviction_node *node);

/* While the recent blocks exceed their limit, gives the oldest, to be classified anew. */
struct eviction_node *eviction_cool(struct eviction *eviction);

/* The block to give up first, or NULL. */
struct eviction_node *eviction_victim(const struct eviction *eviction);

/* A block that has surely left the workload, so that a fill may take its place; or NULL. */
struct eviction_node *eviction_expired(const struct eviction *eviction);
void eviction_expire_all(struct eviction *eviction);
