/* What the first bytes of a SquashFS say, checked and in native values. */
#pragma once

#include "image/index.h"

struct superblock {
	uint8_t bytes[SQUASHFS_SUPERBLOCK_BYTES];
	uint32_t inode_count;
	uint32_t block_bytes;
	enum codec codec;
	uint64_t tables_offset; /* the file data end here */
	uint64_t tables_end;
};

/*
 * Decodes @superblock->bytes, which start a file of @file_bytes. The message names the cause but
 * not the file.
 */
int superblock_decode(struct superblock *superblock, uint64_t file_bytes, struct error *error);

/* The compressor, as mksquashfs calls it. */
const char *superblock_codec_name(enum codec codec);
