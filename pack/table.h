/* Writes one SquashFS table: a stream of bytes, compressed in pieces. */
#pragma once

#include <xxhash.h>

#include "image/squashfs.h"
#include "pack/compressor.h"
#include "pack/output.h"
#include "pack/spool.h"

/*
 * Initialize the first three, and leave the rest zero. The first failure is kept
 * for table_finish(), so that those who write records need not check each.
 */
struct table {
	struct compressor *compressor;
	XXH3_state_t *checksum; /* takes in what is appended to the image */
	struct spool stored;
	ARRAY(uint64_t) piece_offsets;
	size_t piece_bytes;
	uint8_t piece[SQUASH_PIECE_BYTES];
	int status;
	struct error error;
};

/* The SquashFS reference to the next byte that will be written. */
static inline uint64_t table_position(const struct table *table)
{
	return spool_bytes(&table->stored) << 16 | table->piece_bytes;
}

void table_write(struct table *table, const void *data, size_t length);

/* Appends the table to the image. */
int table_finish(struct table *table, struct output *output, struct error *error);

/* The same, followed by the list of its pieces, which lies at *@list_offset. */
int table_finish_with_list(struct table *table, struct output *output, uint64_t *list_offset,
                           struct error *error);

void table_release(struct table *table);
