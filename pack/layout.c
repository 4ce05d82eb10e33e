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

/* Each folder's entries as a linked list. The root is in none, so 0 ends a list. */
struct child_list {
	uint32_t first_child;
	uint32_t next_sibling;
};

static void number_entries(struct layout *layout, struct tree *tree, const struct child_list *lists,
                           uint32_t folder_node)
{
	uint32_t folder = layout->entries[folder_node], first = layout->node_count, links = 2;

	for (uint32_t entry = lists[folder].first_child; entry; entry = lists[entry].next_sibling)
		layout->entries[layout->node_count++] = entry;

	uint32_t count = layout->node_count - first;

	qsort_r(layout->entries + first, count, sizeof(*layout->entries), compare_names, tree);
	tree_set_children(tree, folder, first, count);
	for (uint32_t node = first; node < first + count; node++) {
		struct layout_inode *inode = &layout->inodes[layout_inode_number(layout, node)];

		if (inode->links++ == 0)
			inode->node = node;
	}
	for (uint32_t node = first; node < first + count; node++) {
		if (S_ISDIR(tree_inode(tree, layout->entries[node])->mode)) {
			number_entries(layout, tree, lists, node);
			links++;
		}
	}
	layout->inodes[layout_inode_number(layout, folder_node)].links = links;
}

int layout_build(struct layout *layout, struct tree *tree, struct error *error)
{
	AUTO_FREE struct child_list *lists = calloc(tree->entries.count, sizeof(*lists));

	*layout = (struct layout){
		.tree = tree,
		.node_count = 1,
		.entries = calloc(tree->entries.count, sizeof(*layout->entries)),
		.inodes = calloc(tree->inodes.count, sizeof(*layout->inodes)),
	};
	if (!lists || !layout->entries || !layout->inodes)
		return error_no_memory(error);
	for (uint32_t entry = tree->entries.count - 1; entry > ROOT_ENTRY; entry--) {
		struct child_list *parent = &lists[tree->entries.items[entry].parent];

		lists[entry].next_sibling = parent->first_child;
		parent->first_child = entry;
	}
	number_entries(layout, tree, lists, 0);
	return 0;
}

void layout_release(struct layout *layout)
{
	free(layout->entries);
	free(layout->inodes);
}
