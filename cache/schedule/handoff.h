/*
 * When the kernel can cache every file, the daemon only passes data on. This tracks what the
 * kernel has been given, so that our copy is freed and the block is not fetched again.
 */
#pragma once

#include "cache/schedule/block_table.h"

/* All zeros hands nothing off, and the calls then have no effect. */
struct handoff {
	uint32_t *records; /* the state of each block record of the index */
	uint64_t record_count;
	uint64_t kernel_bytes;

	/* Reads of what the kernel had been given, which show that it has dropped it. */
	uint64_t refaults;
	uint64_t lowest_refault, highest_refault; /* as records */

	struct piece_queue pushes; /* what the fill has brought, to be pushed to the kernel */
};

int handoff_init(struct handoff *handoff, uint64_t record_count);
void handoff_stop(struct handoff *handoff);

/* Whether the kernel has the piece, so that a fill can leave it out. */
bool handoff_is_done(const struct handoff *handoff, const struct piece *piece);

/* A fill has come to the piece. It will be pushed to the kernel once @entry is ready. */
void handoff_expect(struct handoff *handoff, const struct piece *piece, struct block_entry *entry);

/* The entry of the next piece to push, if that is ready; else NULL. */
struct block_entry *handoff_next_push(struct handoff *handoff, const struct block_table *blocks);
struct piece handoff_take_push(struct handoff *handoff);

/* The kernel has taken this part of the piece, whose entry is held. */
void handoff_note(struct handoff *handoff, const struct piece *piece, struct block_entry *entry,
                  struct piece_range range);

/* A read of the piece found it missing. */
void handoff_note_miss(struct handoff *handoff, const struct piece *piece);

/*
 * Forgets the part of what the kernel was given that it seems to have dropped, if streaming that
 * again would pay. Streaming the whole image takes as long as @misses_per_stream misses.
 */
bool handoff_review(struct handoff *handoff, double misses_per_stream);
