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
#include <sys/stat.h>

#include "base/cleanup.h"
#include "image/footer.h"

#define ROOT_NODE 0

struct index;
struct store;

/* The fields are those of disk_node. */
struct node {
	uint32_t number;
	uint32_t parent;
	uint32_t inode;
	uint32_t links;
	uint32_t mtime;
	uint16_t mode;
	uint8_t name_bytes;
	uint8_t block_halvings; /* the index's, for node_block_bytes() */
	uint8_t layer;          /* of an index over layers: the one that has it */
	bool covers;     /* there: a lower layer has this name too, and no whiteout hides that */
	bool is_changed; /* never in an index: see fs/changes/changes.h */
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
	uint32_t bytes; /* of the file: node_block_bytes(), or less at its end */
	enum codec codec;
};

/* The fields are those of disk_place. */
struct loose_place {
	uint64_t offset;
	uint32_t stamp;
};

/* BLOCK_BYTES, but less in an image made with `mksquashfs -b 32K` or below. */
static inline uint32_t node_block_bytes(const struct node *file)
{
	return BLOCK_BYTES >> file->block_halvings;
}

static inline uint64_t node_block_count(const struct node *file)
{
	/* A division here would slow every listing. */
	return (file->size + node_block_bytes(file) - 1) >> __builtin_ctz(node_block_bytes(file));
}

/* Whether @node is the first name of a file that is not empty. */
static inline bool node_has_data(const struct node *node)
{
	return S_ISREG(node->mode) && node->size > 0 && node->inode == node->number;
}

/*
 * Opens the index that ends @store, which must outlive it. Gives -ENOMSG if there is none, and
 * -EPROTONOSUPPORT if its format is newer than ours.
 */
int index_open(struct store *store, struct index **out, struct error *error);

/*
 * Opens an index that this program has written to a memfd or an unlinked file. It is mapped whole,
 * whatever the memory limit, and needs no store and no thread. @fd may be closed afterwards.
 */
int index_open_memory(int fd, struct index **out, struct error *error);

/* The tree that these make, the first as its base: see merge.h. They must outlive it. */
int index_open_layers(struct index *const *layers, size_t count, struct index **out,
                      struct error *error);

/* Where that layer's data begin, among those of such an index. */
uint64_t index_layer_address(const struct index *index, size_t layer);

void index_close(struct index *index);
DEFINE_AUTO(index, index_close);

const struct index_summary *index_summary(const struct index *index);

int index_node(struct index *index, uint32_t number, struct node *node);
int index_name(struct index *index, const struct node *node, char name[MAX_NAME_BYTES + 1]);
int index_target(struct index *index, const struct node *link, char target[MAX_TARGET_BYTES + 1]);

/* Entry @position of @folder. A walk that steps down this way meets no node twice. */
int index_entry(struct index *index, const struct node *folder, uint64_t position,
                struct node *node);

/* False ends the listing. */
typedef bool index_visitor(void *context, const struct node *entry, const char *name);

/* Visits the entries of @folder from @position on, far quicker than one by one. */
int index_list(struct index *index, const struct node *folder, uint64_t position,
               index_visitor *visit, void *context);

/* The same in the order in which the source listed them, if the index has that. */
int index_list_as_source(struct index *index, const struct node *folder, uint64_t position,
                         index_visitor *visit, void *context);

/* The first of @node's hard links, which may be itself. */
int index_inode(struct index *index, const struct node *node, struct node *inode);

/* The block that holds @file's bytes from @number * node_block_bytes() on. */
int index_block(struct index *index, const struct node *file, uint64_t number, struct block *block);

bool index_has_checksum_at(const struct index *index, uint64_t offset);

/* For a listing of loose files. */
int index_place(struct index *index, const struct node *file, struct loose_place *place);

/* The non-empty file that is @rank'th on disk, for @rank below disk_order_count. -ENODATA if a
 * layer hides it. */
int index_file_on_disk(struct index *index, uint32_t rank, struct node *file);
int index_number_on_disk(struct index *index, uint32_t rank, uint32_t *number);

/* Finds @name in @folder by binary search, or gives -ENOENT. */
int index_lookup(struct index *index, const struct node *folder, const char *name,
                 struct node *node);

/* The same, which also gives the @position at which the name is, or would be. */
int index_search(struct index *index, const struct node *folder, const char *name,
                 uint64_t *position, struct node *node);

/*
 * Finds a path relative to the root. It follows links that stay inside the tree, and gives
 * -EXDEV for a path that leaves it.
 */
int index_resolve(struct index *index, const char *path, struct node *node);

/* The same, but gives -EACCES for a path through a folder that lacks any of @folder_mode. */
int index_resolve_as(struct index *index, const char *path, uint16_t folder_mode,
                     struct node *node);

/* The path of a node relative to the root, "." for the root. */
int index_path(struct index *index, uint32_t number, char path[PATH_MAX]);

/* Everything below @folder, at any depth, is the nodes from *@first up to *@end. */
int index_descendants(struct index *index, const struct node *folder, uint32_t *first,
                      uint32_t *end);

/* The same for what lies below those of its entries that are the nodes from @from up to @to. */
int index_below_entries(struct index *index, const struct node *folder, uint32_t from, uint32_t to,
                        uint32_t *first, uint32_t *end);

/* Whether a folder may hold @name, which has @length bytes and a terminator. */
bool index_name_is_valid(const char *name, size_t length);

/* For a caller that finds records at odds with each other. Logs the first damage; gives -EIO. */
int index_damaged(struct index *index, const char *what, uint64_t number);

/* Whether any call has given -EIO so far. */
bool index_has_failed(struct index *index);

/*
 * The store's error, if any -EIO so far was an outage and not damage; else 0. A job that passes
 * over damage asks this, or it would wait out the store's patience at every step.
 */
int index_outage(struct index *index, struct error *error);

/* Pages beyond this limit are dropped, the least used first. */
void index_set_memory_limit(struct index *index, uint64_t limit_bytes);
uint64_t index_memory_bytes(struct index *index);

/* Reads the missing pages in large requests, as far as the memory limit allows. */
int index_preload(struct index *index);
