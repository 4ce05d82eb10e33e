/*
 * When the kernel can cache every file, the daemon only passes data on. This tracks what the
 * kernel has been given, so that our copy is freed and the block is not fetched again.
 */
#pragma once

#include "base/array.h"
#include "cache/schedule/block_table.h"

struct handoff {
	uint32_t *records; /* NULL while nothing is handed off */
	uint64_t record_count;
	uint64_t kernel_bytes;

	/* Reads of what the kernel had been given, which show that it has dropped it. */
	uint64_t relapses;
	uint64_t lowest_relapse, highest_relapse; /* as records */

	ARRAY(struct piece) offers;
	size_t next_offer;
};

int handoff_init(struct handoff *handoff, uint64_t record_count);

/* From here on the calls below have no effect. */
void handoff_stop(struct handoff *handoff);

/* Whether the kernel has the piece, so that a fill can leave it out. */
bool handoff_is_done(const struct handoff *handoff, const struct piece *piece);

/* A fill has come to the piece. It will be offered to the kernel once @entry is ready. */
void handoff_expect(struct handoff *handoff, const struct piece *piece, struct block_entry *entry);

/* Gives the next piece to offer, and holds its entry. NULL if none is ready. */
struct block_entry *handoff_take_offer(struct handoff *handoff, struct block_table *blocks,
                                       struct piece *piece);

/* The kernel has taken these bytes of the piece, whose entry is held. */
void handoff_note(struct handoff *handoff, const struct piece *piece, struct block_entry *entry,
                  uint32_t from, uint32_t to);

/* A read of the piece found it missing. */
void handoff_note_miss(struct handoff *handoff, const struct piece *piece);

/*
 * Forgets the part of what the kernel was given that it seems to have dropped, if streaming that
 * again would pay. Streaming the whole image takes as long as @misses_per_stream misses.
 */
bool handoff_review(struct handoff *handoff, double misses_per_stream);
