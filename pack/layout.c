#include "pack/layout.h"

#include <string.h>

#include "base/cleanup.h"

static int compare_names(const void *left, const void *right, void *context)
{
	const struct tree *tree = context;
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
	int a_bytes = tree->entries.items[a].name_bytes,
	    b_bytes = tree->entries.items[b].name_bytes;
	int order = memcmp(tree_name(tree, a), tree_name(tree, b), MIN(a_bytes, b_bytes));

	return order ? order : a_bytes - b_bytes;
}

/* A counting sort by parent, which leaves each folder's `first` and `size` pointing into it. */
static void group_by_folder(struct tree *tree, uint32_t *grouped)
{
	uint32_t end = 0;

	for (uint32_t entry = 1; entry < tree->entries.count; entry++)
		tree_inode(tree, tree->entries.items[entry].parent)->size++;
	for (size_t i = 0; i < tree->inodes.count; i++) {
		struct inode *inode = &tree->inodes.items[i];

		if (S_ISDIR(inode->mode))
			inode->first = end += inode->size;
	}
	for (uint32_t entry = tree->entries.count - 1; entry > 0; entry--)
		grouped[--tree_inode(tree, tree->entries.items[entry].parent)->first] = entry;
}

static void number_entries(struct layout *layout, const uint32_t *grouped, uint32_t folder_node)
{
	struct inode *folder = layout_inode(layout, folder_node);
	uint32_t first = layout->node_count, count = folder->size, links = 2;

	memcpy(layout->entries + first, grouped + folder->first, count * sizeof(*grouped));
	qsort_r(layout->entries + first, count, sizeof(*grouped), compare_names,
	        (void *)layout->tree);
	folder->first = first;
	layout->node_count += count;

	for (uint32_t node = first; node < first + count; node++) {
		struct layout_inode *inode = &layout->inodes[layout_inode_number(layout, node)];

		if (inode->links++ == 0)
			inode->node = node;
	}
	for (uint32_t node = first; node < first + count; node++) {
		if (S_ISDIR(layout_inode(layout, node)->mode)) {
			number_entries(layout, grouped, node);
			links++;
		}
	}
	layout->inodes[layout_inode_number(layout, folder_node)].links = links;
}

int layout_build(struct layout *layout, struct tree *tree, struct error *error)
{
	AUTO_FREE uint32_t *grouped = calloc(tree->entries.count, sizeof(*grouped));

	*layout = (struct layout){
		.tree = tree,
		.node_count = 1,
		.entries = calloc(tree->entries.count, sizeof(*layout->entries)),
		.inodes = calloc(tree->inodes.count, sizeof(*layout->inodes)),
	};
	if (!grouped || !layout->entries || !layout->inodes)
		return error_no_memory(error);
	group_by_folder(tree, grouped);
	number_entries(layout, grouped, 0);
	return 0;
}

void layout_release(struct layout *layout)
{
	free(layout->entries);
	free(layout->inodes);
}
