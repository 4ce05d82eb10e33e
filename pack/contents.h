/* What the SquashFS tables and the index both describe: a tree whose data have been stored. */
#pragma once

#include "image/squashfs.h"
#include "pack/catalog.h"
#include "pack/layout.h"
#include "pack/output.h"

struct contents {
	const struct layout *layout;
	const struct catalog *catalog;
	const char *temp_dir;
	uint32_t creation_time;
	uint32_t *disk_order; /* the node of each inode that has data, by offset */
	uint32_t disk_order_count;
};

/* What binds the index to the SquashFS. */
struct squashfs_summary {
	struct squash_superblock superblock;
	uint64_t tables_checksum;
};

/* Sets the disk order, which the caller frees. */
int contents_sort(struct contents *contents, struct error *error);

/* Appends the SquashFS tables and the padding. */
int contents_write_squashfs(const struct contents *contents, struct output *output,
                            struct squashfs_summary *squashfs, struct error *error);

int contents_write_index(const struct contents *contents, const struct squashfs_summary *squashfs,
                         struct output *output, struct error *error);
