/*
 * An image's tree and block table, read on demand in checksummed pages.
 *
 * Any thread may call. A call blocks on the store when it needs a page that is not in memory.
 * What comes back has been checked against the index's bounds; damage gives -EIO.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "image/format.h"

#define ROOT_NODE 0

struct index;

struct index_summary {
	uint64_t identity[2];
	uint32_t version;
	uint32_t node_count;
	uint32_t disk_order_count;
	uint64_t block_count;
	uint64_t file_count;
	uint64_t folder_count;
	uint64_t file_bytes;
	uint64_t file_page_count;
	uint64_t data_end;
	uint64_t index_bytes;
	bool foreign;
	bool has_checksums;
};

/* The fields are those of disk_node. */
struct node {
	uint32_t number;
	uint32_t parent;
	uint32_t inode;
	uint32_t links;
	uint32_t mtime;
	uint16_t mode;
	uint8_t name_bytes;
	uint64_t name_offset;
	uint64_t size;
	uint64_t first;
};

/* The fields are those of disk_block. */
struct block {
	uint64_t offset;
	uint64_t checksum;
	uint32_t stored_bytes;
	uint32_t skip_bytes;
	uint32_t bytes; /* of the file: BLOCK_BYTES, or less at its end */
	enum codec codec;
};

static inline uint64_t node_block_count(const struct node *file)
{
	return DIVIDE_UP(file->size, BLOCK_BYTES);
}

const struct index_summary *index_summary(const struct index *index);

int index_node(struct index *index, uint32_t number, struct node *node);
int index_name(struct index *index, const struct node *node, char name[MAX_NAME_BYTES + 1]);
int index_target(struct index *index, const struct node *link, char target[MAX_TARGET_BYTES + 1]);

/* The block that holds @file's bytes from @number * BLOCK_BYTES on. */
int index_block(struct index *index, const struct node *file, uint64_t number, struct block *block);

/* The non-empty file that is @rank'th on disk, for @rank below disk_order_count. */
int index_file_on_disk(struct index *index, uint32_t rank, struct node *file);

/* Finds @name in @folder by binary search, or gives -ENOENT. */
int index_lookup(struct index *index, const struct node *folder, const char *name,
                 struct node *node);

/* Finds a path relative to the root. It follows links that stay inside the tree. */
int index_resolve(struct index *index, const char *path, struct node *node);

/* The path of a node relative to the root, "." for the root. */
int index_path(struct index *index, uint32_t number, char path[PATH_MAX]);

/* Everything below @folder, at any depth, is the nodes from *@first up to *@end. */
int index_descendants(struct index *index, const struct node *folder, uint32_t *first,
                      uint32_t *end);

/* Pages beyond this limit are dropped, the least used first. */
void index_set_memory_limit(struct index *index, uint64_t limit_bytes);
uint64_t index_memory_bytes(struct index *index);

/* Reads the missing pages in large requests, as far as the memory limit allows. */
int index_preload(struct index *index);
