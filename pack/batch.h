/* A run of files, or a part of one large file, and how it is turned into stored bytes. */
#pragma once

#include <xxhash.h>

#include "base/macros.h"
#include "pack/compressor.h"

#define BATCH_BYTES (4 * MIB)
#define BATCH_FILES 4096

/* A smaller file is compressed only in a fragment, together with others. */
#define TINY_FILE_BYTES (4 * KIB)

struct stored_block {
	uint64_t offset;
	uint64_t checksum;
	uint32_t stored_bytes;
	uint16_t skip_bytes;
	uint8_t codec;
};

struct batch_file {
	uint32_t data;     /* the file's number */
	uint32_t original; /* the first file with these bytes; a copy stores nothing */
	uint32_t offset;   /* of its bytes in the batch, before encoding */
	uint32_t bytes;
	uint64_t file_offset;
	uint32_t unread_inode; /* unless 0, its bytes are still to be read from the sources */
	bool starts;           /* both hold but for the parts of a large file */
	bool ends;
	XXH128_hash_t digest;
};

struct batch {
	size_t file_count;
	size_t bytes;
	struct batch_file files[BATCH_FILES];
	uint8_t buffer[BATCH_BYTES];
};

/* The blocks of a batch's files but the copies, in their order. */
struct encoded_batch {
	size_t bytes;
	size_t block_count;
	struct stored_block blocks[BATCH_FILES + BATCH_BYTES / BLOCK_BYTES];
};

/*
 * Replaces the files' bytes in the buffer with what is to be stored, and describes that in the
 * blocks, whose offsets count from the buffer's start. Returns 0 or -ENOMEM.
 */
int batch_encode(struct batch *batch, struct compressor *compressor, struct encoded_batch *encoded);
