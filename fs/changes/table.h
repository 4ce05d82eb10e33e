/*
 * What has changed since the mount: inodes, and the names that lead to them. It overrides the
 * index, and has no lock of its own.
 *
 * Every name of an inode here is here too, and so are the folders above it. An inode that came from
 * the index keeps its number. A name that the index has stays when it is removed, to hide that.
 */
#pragma once

#include "base/array.h"
#include "base/list.h"
#include "base/map.h"
#include "image/index.h"

struct changed_inode {
	struct map_entry entry; /* by its number */
	mode_t type;
	bool is_merged;    /* a folder that has entries from other layers */
	struct list names; /* empty for the root, and once it has been deleted */
	int deleted_fd;    /* then all that leads to it, until the kernel forgets it; else -1 */

	/* A folder's. */
	void *by_text;                      /* its names, for tsearch() */
	ARRAY(struct changed_name *) added; /* those that the index lacks, with holes */
};

struct changed_name {
	const char *text;
	struct changed_inode *folder;
	struct changed_inode *inode; /* NULL if the name has been removed */
	struct list link;            /* among the inode's */
	bool is_in_index;
	bool covers;     /* without a whiteout, a lower layer would show something in its place */
	size_t position; /* among the added */
};

/* All zeros is empty. */
struct change_table {
	struct map inodes;
};

struct changed_inode *table_inode(const struct change_table *table, uint32_t number);
struct changed_name *table_name(const struct changed_inode *folder, const char *text);

/* NULL for the root, and for one that has been deleted. */
struct changed_name *table_first_name(const struct changed_inode *inode);

/* These two give NULL if memory is short. The name leads nowhere as yet. */
struct changed_inode *table_add_inode(struct change_table *table, uint32_t number, mode_t type);
struct changed_name *table_add_name(struct changed_inode *folder, const char *text,
                                    bool is_in_index, bool covers);

/* With NULL for @inode, this may free the name. */
void table_bind(struct changed_name *name, struct changed_inode *inode);

void table_drop_inode(struct change_table *table, struct changed_inode *inode);
void table_clear(struct change_table *table);

/* From the root; "." for that. Gives -ENOENT if the inode has been deleted. */
int table_path(const struct changed_inode *inode, char path[PATH_MAX]);
