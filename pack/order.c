#include "pack/order.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/path_list.h"

struct list_reader {
	struct packer *packer;
	struct order *order;
	char *working_folder;
	char **real_paths; /* of the sources */
	uint32_t entry;    /* that was last looked for */
	uint64_t found_count;
};

/* Passes over what is placed already or has no bytes to place, such as a listed folder. */
static void place_file(struct packer *packer, struct order *order, uint32_t number)
{
	const struct inode *inode = &packer->tree.inodes.items[number];

	if (!S_ISREG(inode->mode) || inode->size == 0 || inode->data != NO_DATA)
		return;
	tree_set_data(&packer->tree, number, ORDERED_DATA);
	order->inodes.items[order->inodes.count++] = number;
	order->bytes += inode->size;
}

/* A path starts at the image's root, or with a source as it was typed or in full. */
static bool find(void *context, const char *path)
{
	struct list_reader *reader = context;
	const struct sources *sources = &reader->packer->sources;
	const char *relative = path_below(reader->working_folder, path) ?: path_without_dots(path);

	reader->entry = tree_resolve(sources->tree, ROOT_ENTRY, path);
	for (size_t i = 0; i < sources->paths.count && reader->entry == NO_ENTRY; i++) {
		const char *typed = path_without_dots(sources->paths.items[i]);
		const char *rest = path_below(reader->real_paths[i], path)
		                           ?: path_below(typed, *typed == '/' ? path : relative);

		if (rest)
			reader->entry = tree_resolve(
				sources->tree, sources->folder_is_root ? ROOT_ENTRY : i + 1, rest);
	}
	return reader->entry != NO_ENTRY;
}

static int place_line(void *context, const char *line, uint64_t number)
{
	struct list_reader *reader = context;
	struct packer *packer = reader->packer;

	if (path_list_try(line, find, reader)) {
		reader->found_count += S_ISREG(tree_inode(&packer->tree, reader->entry)->mode);
		place_file(packer, reader->order, packer->tree.entries.items[reader->entry].inode);
	} else if (line[0] != '#') {
		warnings_add(&packer->warnings, WARNING_UNKNOWN_PATH,
		             "%s:%" PRIu64 ": %s is not in the image", packer->options->order_file,
		             number, line);
	}
	return 0;
}

/* Places the files of --order FILE, and warns of paths that name none. Fails if all do. */
static int place_listed(struct packer *packer, struct order *order, struct error *error)
{
	size_t count = packer->sources.paths.count;
	AUTO_FREE char *working_folder = get_current_dir_name();
	AUTO_FREE char **real_paths = calloc(count + 1, sizeof(*real_paths));
	struct list_reader reader = {packer, order, working_folder, .real_paths = real_paths};
	const char *name = packer->options->order_file;
	FILE *file = real_paths ? fopen(name, "re") : NULL;

	if (!file)
		return error_set(error, -errno, "cannot read %s", name);
	for (size_t i = 0; i < count; i++)
		real_paths[i] = realpath(packer->sources.paths.items[i], NULL);

	int result = path_list_read(file, name, place_line, &reader, error);

	for (size_t i = 0; i < count; i++)
		free(real_paths[i]);
	fclose(file);
	if (result == 0 && reader.found_count == 0)
		return error_say(
			error, -ENOENT,
			"%s names no file of the image; it takes one path a line, from the image's root",
			name);
	return result;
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

int order_files(struct packer *packer, struct order *order, struct error *error)
{
	const struct pack_options *options = packer->options;
	const struct layout *layout = &packer->layout;

	if (array_reserve(&order->inodes, packer->tree.inodes.count) < 0)
		return error_no_memory(error);

	int result = options->order == ORDER_LISTED ? place_listed(packer, order, error) : 0;

	for (uint32_t node = 0; node < layout->node_count; node++)
		place_file(packer, order, layout_inode_number(layout, node));
	return options->order == ORDER_SHUFFLED ? shuffle(layout, order, options->seed, error)
	                                        : result;
}
