#include "pack/source_order.h"

struct folder {
	const struct source_order *order;
	const uint32_t *entries; /* sorted by name */
};

int source_order_note(struct source_order *order, uint32_t entry, uint32_t position)
{
	assert(entry >= order->positions.count);
	while (order->positions.count <= entry)
		if (array_push(&order->positions, position) < 0)
			return -ENOMEM;
	return 0;
}

static uint64_t key_of(const struct folder *folder, const uint32_t *sorted_position)
{
	const struct source_order *order = folder->order;
	uint32_t entry = folder->entries[*sorted_position];
	uint64_t listed =
		entry < order->positions.count ? order->positions.items[entry] : UINT32_MAX;

	return listed << 32 | entry;
}

static int compare_keys(const void *left, const void *right, void *folder)
{
	uint64_t a = key_of(folder, left), b = key_of(folder, right);

	return (a > b) - (a < b);
}

int source_order_records(const struct source_order *order, const struct layout *layout,
                         uint32_t **records)
{
	AUTO_FREE uint32_t *positions = calloc(layout->node_count, sizeof(*positions));
	bool is_sorted = true;

	if (!positions)
		return -ENOMEM;
	for (uint32_t number = 0; number < layout->node_count; number++) {
		const struct inode *inode = tree_inode(layout->tree, layout->entries[number]);

		if (!S_ISDIR(inode->mode))
			continue;

		uint32_t *listing = positions + inode->first;

		for (uint32_t at = 0; at < inode->size; at++)
			listing[at] = at;
		qsort_r(listing, inode->size, sizeof(*listing), compare_keys,
		        &(struct folder){order, layout->entries + inode->first});
		for (uint32_t at = 0; at < inode->size; at++)
			is_sorted &= listing[at] == at;
	}
	*records = is_sorted ? NULL : TAKE(positions);
	return 0;
}

void source_order_release(struct source_order *order)
{
	free(order->positions.items);
}
