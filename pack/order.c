#include "pack/order.h"

#include "pack/path_list.h"

struct orderer {
	const struct layout *layout;
	struct order *order;
	uint8_t *is_placed; /* a bit for each inode */
};

static bool is_waiting(const struct inode *inode)
{
	return S_ISREG(inode->mode) && inode->size > 0 && inode->data == NO_DATA;
}

/* Passes over what is placed already or has no bytes to place, such as a listed folder. */
static void place_file(struct orderer *orderer, uint32_t number)
{
	const struct inode *inode = &orderer->layout->tree->inodes.items[number];
	uint8_t *byte = &orderer->is_placed[number / 8], bit = 1 << number % 8;

	if (!is_waiting(inode) || *byte & bit)
		return;
	*byte |= bit;
	orderer->order->inodes.items[orderer->order->inodes.count++] = number;
	orderer->order->bytes += inode->size;
}

static void place_listed(void *context, uint32_t entry)
{
	struct orderer *orderer = context;

	place_file(orderer, orderer->layout->tree->entries.items[entry].inode);
}

static uint64_t random_below(uint64_t seed, uint64_t *counter, uint64_t limit)
{
	le64 bytes = le64_of((*counter)++);

	return XXH3_64bits_withSeed(&bytes, sizeof(bytes), seed) % limit;
}

static int compare_keys(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static uint32_t folder_of(const struct layout *layout, uint32_t inode)
{
	return layout->tree->entries.items[layout->entries[layout->inodes[inode].node]].parent;
}

/*
 * Deals each folder's files, in random order, one to each of as many equal stretches of the image.
 * Any stretch then holds each class in its true proportion, which a plain shuffle does on average.
 */
static int shuffle(const struct layout *layout, struct order *order, uint64_t seed,
                   struct error *error)
{
	uint32_t *inodes = order->inodes.items;
	size_t total = order->inodes.count;
	AUTO_FREE uint64_t *keys = calloc(total + 1, sizeof(*keys));
	uint64_t counter = 0;

	if (!keys)
		return error_no_memory(error);
	for (size_t start = 0, count; start < total; start += count) {
		uint32_t folder = folder_of(layout, inodes[start]);

		for (count = 1; start + count < total; count++)
			if (folder_of(layout, inodes[start + count]) != folder)
				break;
		for (uint64_t i = 0; i < count; i++) {
			size_t drawn = start + i + random_below(seed, &counter, count - i);
			uint64_t place =
				(i << 32 | random_below(seed, &counter, UINT32_MAX)) / count;

			/* Ties go by node: an inode's number depends on the source's disk. */
			keys[start + i] = place << 32 | layout->inodes[inodes[drawn]].node;
			inodes[drawn] = inodes[start + i];
		}
	}
	qsort(keys, total, sizeof(*keys), compare_keys);
	for (size_t i = 0; i < total; i++)
		inodes[i] = layout_inode_number(layout, (uint32_t)keys[i]);
	return 0;
}

int order_files(struct packer *packer, const struct layout *layout, struct order *order,
                struct error *error)
{
	const struct pack_options *options = packer->options;
	size_t inode_count = packer->tree.inodes.count;
	AUTO_FREE uint8_t *is_placed = calloc(inode_count / 8 + 1, 1);
	struct orderer orderer = {layout, order, is_placed};

	if (!is_placed || array_reserve(&order->inodes, inode_count) < 0)
		return error_no_memory(error);
	if (options->order == ORDER_LISTED) {
		int result = path_list_read(packer, place_listed, &orderer, error);

		if (result < 0)
			return result;
	}
	for (uint32_t node = 0; node < layout->node_count; node++)
		place_file(&orderer, layout_inode_number(layout, node));
	return options->order == ORDER_SHUFFLED ? shuffle(layout, order, options->seed, error) : 0;
}
