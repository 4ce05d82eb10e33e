#include "image/squashfuse.h"

#include <squashfuse/squashfuse.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/array.h"
#include "base/size.h"

int squashfuse_unpack(enum codec codec, const void *stored, size_t stored_bytes, void *unpacked,
                      size_t capacity)
{
	sqfs_decompressor unpack = sqfs_decompressor_get(codec);

	if (!unpack || unpack((void *)stored, stored_bytes, unpacked, &capacity) != SQFS_OK)
		return -EIO;
	return capacity;
}

/* A data block, or a file's tail in a fragment. */
struct extent {
	uint64_t offset;
	uint32_t stored_bytes; /* 0 for a hole */
	uint32_t skip_bytes;
	bool compressed;
	bool is_fragment;
};

struct entry {
	struct node node; /* a link's target follows its name */
	uint64_t reference;
};

struct tree {
	const struct foreign_tables *tables;
	sqfs image;
	struct error *error;
	uint8_t block_halvings;

	ARRAY(struct entry) entries;
	ARRAY(char) names;
	ARRAY(struct block) blocks;
	ARRAY(uint32_t) disk_order;
	uint32_t *first_nodes; /* by inode number: the node + 1, or 0 if it was not met yet */
};

static int damaged(struct tree *tree, const char *what)
{
	return error_say(tree->error, -EIO, "its SquashFS tables are damaged: %s", what);
}

/* A few bytes of tables can describe a huge tree. The index will be about as large as this one. */
static int check_memory(struct tree *tree, uint64_t more_blocks)
{
	uint64_t limit_bytes = tree->tables->memory_limit_bytes;
	uint64_t bytes = tree->entries.count * sizeof(struct entry) + tree->names.count +
	                 (tree->blocks.count + more_blocks) * sizeof(struct block);

	if (bytes <= limit_bytes / 2 && tree->entries.count < UINT32_MAX - 1)
		return 0;
	return error_say(
		tree->error, -ENOMEM,
		"indexing it needs more than the %s of memory that are free, or it is damaged",
		size_format(limit_bytes).text);
}

static int add_text(struct tree *tree, const char *text, size_t length)
{
	if (array_reserve(&tree->names, tree->names.count + length + 1) < 0)
		return error_no_memory(tree->error);
	memcpy(tree->names.items + tree->names.count, text, length);
	tree->names.count += length;
	return 0;
}

/* Each is a block of the image's size, but for the last. */
static bool next_extent(struct tree *tree, const sqfs_inode *file, sqfs_blocklist *blocks,
                        struct extent *extent)
{
	struct squashfs_fragment_entry fragment;

	if (blocks->remain > 0) {
		if (sqfs_blocklist_next(blocks) != SQFS_OK)
			return false;
		*extent = (struct extent){.offset = blocks->block};
		sqfs_data_header(blocks->header, &extent->compressed, &extent->stored_bytes);
		return true;
	}
	if (file->xtra.reg.frag_idx >= tree->image.sb.fragments ||
	    sqfs_frag_entry(&tree->image, &fragment, file->xtra.reg.frag_idx) != SQFS_OK)
		return false;
	*extent = (struct extent){fragment.start_block, .skip_bytes = file->xtra.reg.frag_off,
	                          .is_fragment = true};
	sqfs_data_header(fragment.size, &extent->compressed, &extent->stored_bytes);
	return true;
}

static bool extent_is_valid(const struct superblock *superblock, const struct extent *extent,
                            uint32_t length)
{
	uint64_t end = (uint64_t)extent->skip_bytes + length;

	if (extent->stored_bytes > superblock->block_bytes || end > superblock->block_bytes)
		return false;
	if (extent->stored_bytes == 0)
		return !extent->is_fragment;
	if (extent->offset > superblock->tables_offset ||
	    extent->stored_bytes > superblock->tables_offset - extent->offset)
		return false;
	return extent->compressed || end == extent->stored_bytes ||
	       (extent->is_fragment && end < extent->stored_bytes);
}

/* The record for @bytes of an extent, from @within on. */
static struct block record_of(const struct superblock *superblock, const struct extent *extent,
                              uint32_t within, uint32_t bytes)
{
	if (extent->stored_bytes == 0)
		return (struct block){.offset = MIN(extent->offset, superblock->tables_offset),
		                      .codec = CODEC_HOLE};
	if (!extent->compressed)
		return (struct block){.offset = extent->offset + extent->skip_bytes + within,
		                      .stored_bytes = bytes,
		                      .codec = CODEC_RAW};
	return (struct block){.offset = extent->offset,
	                      .stored_bytes = extent->stored_bytes,
	                      .skip_bytes = extent->skip_bytes + within,
	                      .codec = superblock->codec};
}

static int add_blocks(struct tree *tree, struct node *file, sqfs_inode *inode)
{
	const struct superblock *superblock = tree->tables->superblock;
	uint32_t step = node_block_bytes(file);
	sqfs_blocklist blocks;

	if (file->size > INT64_MAX)
		return damaged(tree, "a file's size is impossible");

	int status = check_memory(tree, node_block_count(file));

	if (status < 0)
		return status;
	if (array_reserve(&tree->blocks, tree->blocks.count + node_block_count(file)) < 0 ||
	    array_push(&tree->disk_order, file->number) < 0)
		return error_no_memory(tree->error);

	file->first = tree->blocks.count;
	sqfs_blocklist_init(&tree->image, inode, &blocks);
	for (uint64_t done = 0; done < file->size; done += superblock->block_bytes) {
		uint32_t length = MIN(file->size - done, superblock->block_bytes);
		struct extent extent;

		if (!next_extent(tree, inode, &blocks, &extent) ||
		    !extent_is_valid(superblock, &extent, length))
			return damaged(tree, "a file's block is impossible");
		for (uint32_t within = 0; within < length; within += step)
			tree->blocks.items[tree->blocks.count++] =
				record_of(superblock, &extent, within, MIN(length - within, step));
	}
	return 0;
}

static int add_target(struct tree *tree, const struct node *link, sqfs_inode *inode)
{
	char target[MAX_TARGET_BYTES + 1];

	if (link->size == 0 || link->size > MAX_TARGET_BYTES ||
	    sqfs_readlink(&tree->image, inode, target, &(size_t){sizeof(target)}) != SQFS_OK ||
	    strlen(target) != link->size)
		return damaged(tree, "a link's target is impossible");
	return add_text(tree, target, link->size);
}

/* Ties @entry to its inode's first name, or makes it that. */
static int add_inode(struct tree *tree, struct entry *entry, sqfs_inode *inode)
{
	struct node *node = &entry->node;
	uint32_t *first_node = &tree->first_nodes[inode->base.inode_number];

	if (*first_node == 0) {
		*first_node = node->number + 1;
		node->inode = node->number;
		return node_has_data(node) ? add_blocks(tree, node, inode) : 0;
	}

	const struct entry *first = &tree->entries.items[*first_node - 1];

	if (S_ISDIR(node->mode) || first->reference != entry->reference)
		return damaged(tree, "an inode occurs twice");
	node->inode = first->node.number;
	return 0;
}

static int add_entry(struct tree *tree, uint32_t parent, const char *name, uint8_t name_bytes,
                     uint64_t reference)
{
	sqfs_inode inode;

	if (sqfs_inode_get(&tree->image, &inode, reference) != SQFS_OK ||
	    !sqfs_mode(inode.base.inode_type) ||
	    inode.base.inode_number > tree->tables->superblock->inode_count)
		return damaged(tree, "an inode cannot be read");

	mode_t type = sqfs_mode(inode.base.inode_type);
	struct node node = {
		.number = tree->entries.count,
		.parent = parent,
		.links = inode.nlink,
		.mtime = inode.base.mtime,
		.mode = type | (inode.base.mode & ALLPERMS),
		.name_bytes = name_bytes,
		.block_halvings = tree->block_halvings,
		.name_offset = tree->names.count,
		.size = S_ISREG(type)   ? inode.xtra.reg.file_size
	                : S_ISLNK(type) ? inode.xtra.symlink_size
	                                : 0,
		.first = S_ISCHR(type) || S_ISBLK(type)
	                         ? makedev(inode.xtra.dev.major, inode.xtra.dev.minor)
	                         : 0,
	};
	struct entry entry = {node, reference};
	int status = add_text(tree, name, name_bytes);

	if (status == 0 && S_ISLNK(node.mode))
		status = add_target(tree, &node, &inode);
	if (status == 0)
		status = add_inode(tree, &entry, &inode);
	if (status == 0 && array_push(&tree->entries, entry) < 0)
		return error_no_memory(tree->error);
	return status < 0 ? status : check_memory(tree, 0);
}

static int add_listing(struct tree *tree, uint32_t folder)
{
	char previous[MAX_NAME_BYTES + 1] = "";
	uint32_t first = tree->entries.count;
	char name[UINT16_MAX + 2]; /* the library takes a name's length as it comes */
	sqfs_inode inode;
	sqfs_dir listing;
	sqfs_dir_entry found;
	sqfs_err listed =
		sqfs_inode_get(&tree->image, &inode, tree->entries.items[folder].reference);

	if (listed == SQFS_OK)
		listed = sqfs_dir_open(&tree->image, &inode, &listing, 0);
	sqfs_dentry_init(&found, name);
	while (listed == SQFS_OK && sqfs_dir_next(&tree->image, &listing, &found, &listed)) {
		size_t length = sqfs_dentry_name_size(&found);

		name[length] = '\0';
		if (!index_name_is_valid(name, length) || strcmp(previous, name) >= 0)
			return damaged(tree, "a name is impossible, or out of order");
		memcpy(previous, name, length + 1);

		int status = add_entry(tree, folder, name, length, sqfs_dentry_inode(&found));

		if (status < 0)
			return status;
	}
	tree->entries.items[folder].node.first = first;
	tree->entries.items[folder].node.size = tree->entries.count - first;
	return listed != SQFS_OK ? damaged(tree, "a folder cannot be listed") : 0;
}

/* Lists the folders depth first, with no stack: a folder's next sibling is the next node. */
static int add_folders(struct tree *tree)
{
	for (uint32_t number = ROOT_NODE;; number++) {
		const struct entry *entries;

		while (S_ISDIR(tree->entries.items[number].node.mode)) {
			int status = add_listing(tree, number);

			if (status < 0)
				return status;
			if (tree->entries.items[number].node.size == 0)
				break;
			number = tree->entries.items[number].node.first;
		}
		entries = tree->entries.items;
		while (number != ROOT_NODE &&
		       (number + 1 == tree->entries.count ||
		        entries[number + 1].node.parent != entries[number].node.parent))
			number = entries[number].node.parent;
		if (number == ROOT_NODE)
			return 0;
	}
}

static int compare_on_disk(const void *left, const void *right, void *context)
{
	const struct tree *tree = context;
	const struct node *nodes[] = {&tree->entries.items[*(const uint32_t *)left].node,
	                              &tree->entries.items[*(const uint32_t *)right].node};
	const struct block *a = &tree->blocks.items[nodes[0]->first];
	const struct block *b = &tree->blocks.items[nodes[1]->first];

	if (a->offset != b->offset)
		return a->offset < b->offset ? -1 : 1;
	if (a->skip_bytes != b->skip_bytes)
		return a->skip_bytes < b->skip_bytes ? -1 : 1;
	return nodes[0]->number < nodes[1]->number ? -1 : 1;
}

static int give_node(void *context, uint32_t number, struct node *node, const char **name,
                     const char **target)
{
	const struct tree *tree = context;

	*node = tree->entries.items[number].node;
	*name = tree->names.items + node->name_offset;
	*target = *name + node->name_bytes;
	return 0;
}

static int give_block(void *context, const struct node *file, uint64_t number, struct block *block)
{
	*block = ((const struct tree *)context)->blocks.items[file->first + number];
	return 0;
}

static int read_tree(struct tree *tree)
{
	const struct superblock *superblock = tree->tables->superblock;

	while ((uint32_t)BLOCK_BYTES >> tree->block_halvings > superblock->block_bytes)
		tree->block_halvings++;
	tree->first_nodes = calloc((size_t)superblock->inode_count + 1, sizeof(uint32_t));
	if (!tree->first_nodes)
		return error_no_memory(tree->error);
	if (sqfs_init(&tree->image, tree->tables->fd, 0) != SQFS_OK)
		return damaged(tree, "they cannot be opened");

	int status = add_entry(tree, ROOT_NODE, "", 0, sqfs_inode_root(&tree->image));

	if (status < 0)
		return status;
	if (!S_ISDIR(tree->entries.items[ROOT_NODE].node.mode))
		return damaged(tree, "the root is no folder");
	return add_folders(tree);
}

int squashfuse_write_index(const struct foreign_tables *tables, struct output *output,
                           struct error *error)
{
	struct tree tree = {.tables = tables, .error = error};
	int status = read_tree(&tree);

	if (status < 0)
		return status;
	if (tree.disk_order.count > 0)
		qsort_r(tree.disk_order.items, tree.disk_order.count, sizeof(uint32_t),
		        compare_on_disk, &tree);

	struct index_source source = {
		.context = &tree,
		.superblock = tables->superblock->bytes,
		.flags = FOOTER_FOREIGN | FOOTER_NO_CHECKSUMS,
		.node_count = tree.entries.count,
		.disk_order = tree.disk_order.items,
		.disk_order_count = tree.disk_order.count,
		.tables_checksum = tables->checksum,
		.identity_seed = tables->identity_seed,
		.block_halvings = tree.block_halvings,
		.node = give_node,
		.block = give_block,
	};

	return index_write(&source, output, error);
}
