/* A finished tree's entries, numbered as the index numbers its nodes. That is also path order. */
#pragma once

#include "image/index.h"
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

/*
 * As the index has it, except that name_offset and a link's `first` are offsets in the tree's names
 * and targets, and a file's `first` is its number in the catalog.
 */
static inline struct node layout_node(const struct layout *layout, uint32_t number)
{
	const struct tree *tree = layout->tree;
	const struct entry *entry = &tree->entries.items[layout->entries[number]];
	const struct inode *inode = &tree->inodes.items[entry->inode];

	return (struct node){
		.number = number,
		.parent = layout->inodes[tree->entries.items[entry->parent].inode].node,
		.inode = layout->inodes[entry->inode].node,
		.links = layout->inodes[entry->inode].links,
		.mtime = inode->mtime,
		.mode = inode->mode,
		.name_bytes = entry->name_bytes,
		.name_offset = entry->name_offset,
		.size = inode->size,
		.first = inode->first,
	};
}
