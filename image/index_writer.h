/* Writes index pages and a footer for a tree that the caller holds in any form it likes. */
#pragma once

#include <stddef.h>

#include "image/index.h"

/*
 * The writer keeps nothing per file. It asks for each kind of record in rising order, and may
 * go through them more than once. Callbacks return 0 or a negative errno.
 */
struct index_source {
	void *context;
	const uint8_t *superblock;
	uint32_t flags; /* enum footer_flag */
	uint32_t node_count;
	uint32_t disk_order_count;
	uint64_t block_count;
	uint64_t tables_checksum; /* XXH3-64 from the inode table's start to bytes_used, or 0 */
	uint64_t identity_seed;   /* stands for the content where the blocks have no checksums */
	uint8_t block_halvings;

	/*
	 * Fills @node but for name_offset and a link's `first`, which the writer assigns. @name and
	 * a link's @target need no terminator, and stay valid until the next call.
	 */
	int (*node)(void *context, uint32_t number, struct node *node, const char **name,
	            const char **target);
	int (*block)(void *context, uint64_t record, struct block *block);
	int (*file_on_disk)(void *context, uint32_t rank, uint32_t *node);
};

struct index_output {
	void *context;
	uint64_t offset; /* in its file, of the first byte written */
	int (*write)(void *context, const void *data, size_t length, struct error *error);
};

/* An output that fills the empty file *@fd. */
struct index_output index_output_to_file(int *fd);

int index_write(const struct index_source *source, const struct index_output *output,
                struct error *error);
