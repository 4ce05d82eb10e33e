/*
 * Goes through the files in the order of the disk. One thread.
 *
 * The index is in the order of the tree, so in a shuffled image each next file is on another page.
 * The files are therefore looked up in batches, each sorted by node: a batch costs at most one
 * pass over the index, however few of its pages are in memory.
 */
#pragma once

#include "image/index.h"

/* A larger file's data outweigh a request for its other records. */
#define MAX_LISTED_BLOCKS 64

struct listed_file {
	struct node node;
	const char *path; /* NULL unless paths were asked for */
	size_t block_count;
	struct block blocks[]; /* the file's first */
};

struct disk_order;

/* A batch takes up to @memory_bytes, at least 1 MiB. NULL if memory runs out. */
struct disk_order *disk_order_new(struct index *index, uint64_t memory_bytes, bool with_paths);
void disk_order_free(struct disk_order *order);

/*
 * Valid until the next call. NULL at the end, or after an index_outage(). It passes over a file
 * whose node or path cannot be had.
 */
const struct listed_file *disk_order_next(struct disk_order *order);
