/*
 * The names and inodes that will make up an image, in the order in which they were met.
 * One thread may change a tree, or many may read it.
 */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/error.h"
#include "pack/lookup.h"

#define ROOT_ENTRY 0
#define NO_ENTRY UINT32_MAX

#define MAX_ENTRIES 1000000000
#define MAX_FILE_BYTES ((UINT64_C(1) << 48) - 1)

/* The data of a file that is empty, or still has to be read. */
#define NO_DATA UINT32_MAX
/* That of a file that still has to be read, and has its place in the order. */
#define ORDERED_DATA (NO_DATA - 1)

/* These two are kept small: they are most of what a file costs in memory. */
struct entry {
	uint64_t name_offset : 56;
	uint64_t name_bytes : 8;
	uint32_t parent;
	uint32_t inode;
};

struct inode {
	uint64_t size : 48; /* of a file, of a link's target, or a folder's count of entries */
	uint64_t mode : 16;
	uint32_t mtime;
	union {
		uint32_t data;   /* file: its number in the catalog */
		uint32_t target; /* link: offset in the targets */
		uint32_t first;  /* folder: the node of its first entry, once laid out */
	};
};

struct tree {
	ARRAY(struct entry) entries;
	ARRAY(struct inode) inodes; /* one that lost its names stays behind, unused */
	ARRAY(char) names;
	ARRAY(char) targets; /* each with a terminator */
	struct lookup by_name;
	uint32_t latest_time;
};

/* Makes the root folder. Later times than @latest_time are cut back to it. */
int tree_init(struct tree *tree, uint32_t latest_time, struct error *error);
void tree_release(struct tree *tree);

static inline const struct inode *tree_inode(const struct tree *tree, uint32_t entry)
{
	return &tree->inodes.items[tree->entries.items[entry].inode];
}

/* It has no terminator. */
static inline const char *tree_name(const struct tree *tree, uint32_t entry)
{
	return tree->names.items + tree->entries.items[entry].name_offset;
}

static inline const char *tree_target(const struct tree *tree, const struct inode *link)
{
	return tree->targets.items + link->target;
}

/* Takes the mode, time and size from @status. @target is a link's, and else NULL. */
int tree_add_inode(struct tree *tree, const struct stat *status, const char *target,
                   uint32_t *inode, struct error *error);

/* Gives a folder the mode and time of @status. */
void tree_describe_folder(struct tree *tree, uint32_t entry, const struct stat *status);

/* Makes @entry a name of another inode. */
void tree_set_inode(struct tree *tree, uint32_t entry, uint32_t inode);
void tree_set_data(struct tree *tree, uint32_t inode, uint32_t data);
void tree_set_children(struct tree *tree, uint32_t folder, uint32_t first_node, uint32_t count);

/* The name must be absent from @parent. An error leaves it to the caller to say which path. */
int tree_add_entry(struct tree *tree, uint32_t parent, const char *name, size_t name_bytes,
                   uint32_t inode, uint32_t *entry, struct error *error);

/* Gives NO_ENTRY for an absent name. */
uint32_t tree_find(const struct tree *tree, uint32_t parent, const char *name, size_t name_bytes);

/*
 * Where @path leads from @folder, following links as the kernel will. Gives NO_ENTRY if that is
 * nowhere, or outside the tree.
 */
uint32_t tree_resolve(const struct tree *tree, uint32_t folder, const char *path);

/* Frees memory, and ends the use of tree_add_entry(), tree_find() and tree_resolve(). */
void tree_seal(struct tree *tree);

/* The path from @ancestor down to @entry, "" if they are the same. Returns @path. */
char *tree_path(const struct tree *tree, uint32_t ancestor, uint32_t entry, char path[PATH_MAX]);
