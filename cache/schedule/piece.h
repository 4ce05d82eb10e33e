/*
 * The unit that the cache holds: one block of a file, or one slice of such a block.
 *
 * A row of an array would otherwise keep all of each block that it touches. A slice is fetched and
 * checked with its whole block, and only kept apart.
 */
#pragma once

#include "image/index.h"

#define SLICE_BYTES (8 * 1024)
#define SLICES (BLOCK_BYTES / SLICE_BYTES)

struct piece {
	uint32_t inode;
	uint8_t slice;   /* counted from 1; 0 for the whole block */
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
