/*
 * The unit that the cache holds: one block of a file, or one slice of such a block.
 *
 * A row of an array would otherwise keep all of each block that it touches. A slice is fetched and
 * checked with its whole block, and only kept apart.
 */
#pragma once

#include "base/array.h"
#include "image/index.h"

#define SLICE_BYTES (8 * 1024)
#define SLICES (BLOCK_BYTES / SLICE_BYTES)

enum tier {
	TIER_MEMORY = 1 << 0,
	TIER_DISK = 1 << 1, /* the disk cache */
};

struct piece {
	uint32_t inode;
	uint8_t slice;   /* counted from 1; 0 for the whole block */
	uint8_t tiers;   /* where a fill wants it */
	uint64_t offset; /* in the file */
	uint64_t record;
	struct block block;
};

int piece_look_up(struct piece *piece, struct index *index, const struct node *file,
                  uint64_t number);

bool piece_can_be_sliced(const struct piece *piece);

/* The slice that holds the file's byte at @offset. */
struct piece piece_slice(const struct piece *whole, uint64_t offset);

/* Where it ends in the file. */
static inline uint64_t piece_end(const struct piece *piece)
{
	return piece->offset + piece->block.bytes;
}

/* Tells it from all others, and sorts in the order of the disk. */
static inline uint64_t piece_key(const struct piece *piece)
{
	return piece->block.offset + piece->slice;
}

static inline uint32_t piece_held_bytes(const struct piece *piece)
{
	return piece->slice ? SLICE_BYTES : piece->block.stored_bytes;
}

/* Bytes of a piece, counted from its start. */
struct piece_range {
	uint32_t from, to;
};

/* The part of the piece that a read of the file covers. */
static inline struct piece_range piece_overlap(const struct piece *piece, uint64_t offset,
                                               uint32_t length)
{
	return (struct piece_range){
		.from = MAX(offset, piece->offset) - piece->offset,
		.to = MIN(offset + length - piece->offset, piece->block.bytes),
	};
}

/* First in, first out. All zeros is an empty queue. */
struct piece_queue {
	ARRAY(struct piece) pieces;
	size_t first;
};

int piece_queue_push(struct piece_queue *queue, const struct piece *piece);

/* NULL if it is empty. Valid until the queue changes. */
const struct piece *piece_queue_peek(const struct piece_queue *queue);
void piece_queue_pop(struct piece_queue *queue);
void piece_queue_clear(struct piece_queue *queue);
