/* Builds an index, with no data behind it, from a list of files. */
#pragma once

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/array.h"
#include "image/index_writer.h"
#include "tests/unit/check.h"

struct fake_file {
	const char *path;
	uint64_t size;
	const char *target; /* if set, this is a symbolic link */
};

struct fake_node {
	struct node node;
	const char *name;
	const char *target;
};

struct fake_tree {
	const struct fake_file *files;
	ARRAY(struct fake_node) nodes;
	ARRAY(struct block) blocks;
	ARRAY(uint32_t) disk_order;
	uint32_t *node_of_file;
};

/* As strcmp(), but name by name. */
static inline int fake_compare(const void *left, const void *right, void *files)
{
	const char *a = ((const struct fake_file *)files)[*(const uint32_t *)left].path;
	const char *b = ((const struct fake_file *)files)[*(const uint32_t *)right].path;

	for (; *a && *a == *b; a++)
		b++;
	return (*a == '/' ? 0 : (uint8_t)*a) - (*b == '/' ? 0 : (uint8_t)*b);
}

/* How many of the @sorted files share the first one's name that starts at @depth. */
static inline size_t fake_group(const struct fake_tree *tree, const uint32_t *sorted, size_t count,
                                size_t depth)
{
	const char *name = tree->files[sorted[0]].path + depth;
	size_t length = strcspn(name, "/") + 1;
	size_t members = 1;

	while (members < count &&
	       strncmp(name, tree->files[sorted[members]].path + depth, length) == 0)
		members++;
	return members;
}

static inline void fake_add_entries(struct fake_tree *tree, uint32_t folder, const uint32_t *sorted,
                                    size_t count, size_t depth)
{
	uint32_t first = tree->nodes.count;

	for (size_t i = 0; i < count; i += fake_group(tree, sorted + i, count - i, depth)) {
		const struct fake_file *file = &tree->files[sorted[i]];
		struct fake_node entry = {.name = file->path + depth, .target = file->target};

		entry.node = (struct node){
			.number = tree->nodes.count,
			.parent = folder,
			.inode = tree->nodes.count,
			.links = 1,
			.name_bytes = strcspn(entry.name, "/"),
			.mode = file->target ? S_IFLNK | 0777 : S_IFREG | 0644,
			.size = file->target ? strlen(file->target) : file->size,
		};
		if (entry.name[entry.node.name_bytes] == '/')
			entry.node.mode = S_IFDIR | 0755;
		tree->node_of_file[sorted[i]] = tree->nodes.count;
		CHECK(array_push(&tree->nodes, entry) == 0);
	}
	tree->nodes.items[folder].node.first = first;
	tree->nodes.items[folder].node.size = tree->nodes.count - first;

	for (size_t i = 0, number = first; i < count; number++) {
		size_t members = fake_group(tree, sorted + i, count - i, depth);
		struct node entry = tree->nodes.items[number].node;

		if (S_ISDIR(entry.mode))
			fake_add_entries(tree, number, sorted + i, members,
			                 depth + entry.name_bytes + 1);
		i += members;
	}
}

static inline void fake_lay_out(struct fake_tree *tree, size_t count)
{
	uint64_t offset = SQUASHFS_SUPERBLOCK_BYTES;

	for (size_t i = 0; i < count; i++) {
		struct node *file = &tree->nodes.items[tree->node_of_file[i]].node;

		if (!S_ISREG(file->mode) || file->size == 0)
			continue;
		file->first = tree->blocks.count;
		CHECK(array_push(&tree->disk_order, tree->node_of_file[i]) == 0);
		for (uint64_t done = 0; done < file->size; done += BLOCK_BYTES) {
			struct block block = {.offset = offset + done,
			                      .stored_bytes = MIN(file->size - done, BLOCK_BYTES)};

			CHECK(array_push(&tree->blocks, block) == 0);
		}
		offset += file->size;
	}
}

static inline int fake_node(void *context, uint32_t number, struct node *node, const char **name,
                            const char **target)
{
	const struct fake_node *entry = &((struct fake_tree *)context)->nodes.items[number];

	*node = entry->node;
	*name = entry->name;
	*target = entry->target;
	return 0;
}

static inline int fake_block(void *context, const struct node *file, uint64_t number,
                             struct block *block)
{
	*block = ((struct fake_tree *)context)->blocks.items[file->first + number];
	return 0;
}

/* Fills the empty file @fd. The files' data are raw, back to back in the order given. */
static inline void fake_index_write(const struct fake_file *files, size_t count, int fd)
{
	static const uint8_t superblock[SQUASHFS_SUPERBLOCK_BYTES];
	struct fake_tree tree = {files, .node_of_file = calloc(count + 1, sizeof(uint32_t))};
	struct fake_node root = {.node = {.mode = S_IFDIR | 0755, .links = 1}, .name = ""};
	AUTO_FREE uint32_t *sorted = calloc(count + 1, sizeof(uint32_t));

	CHECK(sorted && tree.node_of_file && array_push(&tree.nodes, root) == 0);
	for (size_t i = 0; i < count; i++)
		sorted[i] = i;
	qsort_r(sorted, count, sizeof(*sorted), fake_compare, (void *)files);
	fake_add_entries(&tree, ROOT_NODE, sorted, count, 0);
	fake_lay_out(&tree, count);

	struct index_source source = {
		.context = &tree,
		.superblock = superblock,
		.flags = FOOTER_FOREIGN | FOOTER_NO_CHECKSUMS,
		.node_count = tree.nodes.count,
		.disk_order = tree.disk_order.items,
		.disk_order_count = tree.disk_order.count,
		.node = fake_node,
		.block = fake_block,
	};

	CHECK(index_write(&source, &(struct output){.fd = fd}, NULL) == 0);
	free(tree.nodes.items);
	free(tree.blocks.items);
	free(tree.disk_order.items);
	free(tree.node_of_file);
}

/* The same, opened. Release it with index_close(). */
static inline struct index *fake_index(const struct fake_file *files, size_t count)
{
	AUTO_CLOSE int fd = memfd_create("index", MFD_CLOEXEC);
	struct index *index;

	fake_index_write(files, count, fd);
	CHECK(index_open_memory(fd, &index, NULL) == 0);
	return index;
}
