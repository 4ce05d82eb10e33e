/* Writes index pages and a footer for a tree that the caller holds in any form it likes. */
#pragma once

#include "image/index.h"
#include "image/output.h"

/* The writer goes through the nodes several times. Callbacks return 0 or a negative errno. */
struct index_source {
	void *context;
	const uint8_t *superblock;
	uint32_t flags; /* enum footer_flag */
	uint32_t node_count;
	const uint32_t *disk_order;
	uint32_t disk_order_count;
	bool has_source_order;
	const uint32_t *source_order; /* by node; NULL if the source was sorted */
	uint64_t tables_checksum;     /* XXH3-64 from the inode table's start to bytes_used, or 0 */
	uint64_t identity_seed; /* stands for the content where the blocks have no checksums */
	int64_t listed_time;
	uint8_t block_halvings;

	/*
	 * The writer assigns name_offset, and the `first` of files and links, so the source may use
	 * them as it likes. @name and a link's @target need no terminator, and stay valid until the
	 * next call.
	 */
	int (*node)(void *context, uint32_t number, struct node *node, const char **name,
	            const char **target);
	int (*block)(void *context, const struct node *file, uint64_t number, struct block *block);
	/* In place of that, for loose files. */
	struct loose_place (*place)(void *context, const struct node *file);
};

int index_write(const struct index_source *source, struct output *output, struct error *error);
