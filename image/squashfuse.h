/* All that we take from libsquashfuse. */
#pragma once

#include "image/index_writer.h"
#include "image/superblock.h"

/* Returns the unpacked length, or -EIO. Any thread may call. */
int squashfuse_unpack(enum codec codec, const void *stored, size_t stored_bytes, void *unpacked,
                      size_t capacity);

struct foreign_tables {
	int fd; /* has the superblock and the tables where the image has them */
	const struct superblock *superblock;
	uint64_t checksum;
	uint64_t identity_seed;
	uint64_t memory_limit_bytes;
};

/*
 * Turns the tables into an index without checksums. It is meant for a process of its own: it frees
 * nothing, and damaged tables may crash the library, which trusts them. The message names the cause
 * but not the image.
 */
int squashfuse_write_index(const struct foreign_tables *tables, struct output *output,
                           struct error *error);
