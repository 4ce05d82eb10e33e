/* A finished tree's entries, numbered as the index numbers its nodes. That is also path order. */
#pragma once

#include "pack/tree.h"

struct layout_inode {
	uint32_t node;  /* the lowest among its names */
	uint32_t links; /* a folder's are 2 and one for each subfolder; 0 if it is unused */
};

struct layout {
	const struct tree *tree;
	uint32_t node_count;
	uint32_t *entries;           /* by node */
	struct layout_inode *inodes; /* by inode of the tree */
};

/* Also sets each folder's `first` and `size` in @tree, to the range of its entries' nodes. */
int layout_build(struct layout *layout, struct tree *tree, struct error *error);
void layout_release(struct layout *layout);

/* The number in the tree of @node's inode. */
static inline uint32_t layout_inode_number(const struct layout *layout, uint32_t node)
{
	return layout->tree->entries.items[layout->entries[node]].inode;
}

static inline const struct inode *layout_inode(const struct layout *layout, uint32_t node)
{
	return tree_inode(layout->tree, layout->entries[node]);
}

/* Whether @node is the first name of a file that is not empty. */
static inline bool layout_has_data(const struct layout *layout, uint32_t node)
{
	const struct inode *inode = layout_inode(layout, node);

	return S_ISREG(inode->mode) && inode->size > 0 &&
	       layout->inodes[layout_inode_number(layout, node)].node == node;
}
