/* Turns the tables of a SquashFS into an index. */
#pragma once

#include "image/index_writer.h"
#include "image/superblock.h"

struct foreign_tables {
	int fd; /* has the superblock and the tables where the image has them */
	const struct superblock *superblock;
	uint64_t checksum;
	uint64_t identity_seed;
	uint64_t memory_limit_bytes;
};

/*
 * Writes an index without checksums. It is meant for a process of its own: it frees nothing, and
 * damaged tables may crash it. The message names the cause but not the image.
 */
int foreign_tree_write(const struct foreign_tables *tables, const struct index_output *output,
                       struct error *error);
