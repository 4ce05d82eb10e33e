#include "pack/contents.h"

#include "image/index_writer.h"

struct indexer {
	const struct contents *contents;
	uint64_t *first_records; /* by inode of the tree */
	uint32_t current_node;   /* the file whose blocks are being asked for */
};

static int compare_offsets(const void *left, const void *right, void *context)
{
	const union catalog_file *files = context;
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

	if (files[a].offset != files[b].offset)
		return files[a].offset < files[b].offset ? -1 : 1;
	return (a > b) - (a < b);
}

int contents_sort(struct contents *contents, struct error *error)
{
	const struct layout *layout = contents->layout;
	size_t file_count = contents->catalog->files.count;
	AUTO_FREE uint32_t *nodes = calloc(file_count + 1, sizeof(*nodes));
	uint32_t *order = contents->disk_order = calloc(file_count + 1, sizeof(*order));
	uint32_t count = 0;

	if (!nodes || !order)
		return error_no_memory(error);
	for (uint32_t node = 0; node < layout->node_count; node++)
		if (layout_has_data(layout, node))
			nodes[layout_inode(layout, node)->data] = node;

	/* The catalog is in order but for copies and fragments, so sorting it is kind to caches. */
	for (uint32_t data = 0; data < file_count; data++)
		if (nodes[data] != ROOT_NODE)
			order[count++] = data;
	qsort_r(order, count, sizeof(*order), compare_offsets, contents->catalog->files.items);
	for (uint32_t rank = 0; rank < count; rank++)
		order[rank] = nodes[order[rank]];
	contents->disk_order_count = count;
	return 0;
}

static int give_node(void *context, uint32_t number, struct node *node, const char **name,
                     const char **target)
{
	const struct indexer *indexer = context;
	const struct layout *layout = indexer->contents->layout;
	const struct tree *tree = layout->tree;
	const struct entry *entry = &tree->entries.items[layout->entries[number]];
	const struct inode *inode = &tree->inodes.items[entry->inode];

	*node = (struct node){
		.number = number,
		.parent = layout->inodes[tree->entries.items[entry->parent].inode].node,
		.inode = layout->inodes[entry->inode].node,
		.links = layout->inodes[entry->inode].links,
		.mtime = inode->mtime,
		.mode = inode->mode,
		.name_bytes = entry->name_bytes,
		.size = inode->size,
		.first = S_ISDIR(inode->mode) ? inode->first : indexer->first_records[entry->inode],
	};
	*name = tree_name(tree, layout->entries[number]);
	*target = S_ISLNK(inode->mode) ? tree_target(tree, inode) : NULL;
	return 0;
}

static bool holds_record(const struct indexer *indexer, uint32_t node, uint64_t record,
                         uint64_t *number)
{
	const struct layout *layout = indexer->contents->layout;

	*number = record - indexer->first_records[layout_inode_number(layout, node)];
	return layout_has_data(layout, node) &&
	       *number < DIVIDE_UP((uint64_t)layout_inode(layout, node)->size, BLOCK_BYTES);
}

static int give_block(void *context, uint64_t record, struct block *block)
{
	struct indexer *indexer = context;
	const struct layout *layout = indexer->contents->layout;
	struct stored_block stored;
	uint64_t number;

	while (!holds_record(indexer, indexer->current_node, record, &number))
		indexer->current_node = (indexer->current_node + 1) % layout->node_count;

	const struct inode *file = layout_inode(layout, indexer->current_node);
	int result = catalog_block(indexer->contents->catalog, file->data, file->size, number,
	                           &stored, NULL);

	if (result < 0)
		return result;
	*block = (struct block){
		.offset = stored.offset,
		.checksum = stored.checksum,
		.stored_bytes = stored.stored_bytes,
		.skip_bytes = stored.skip_bytes,
		.bytes = MIN((uint64_t)file->size - number * BLOCK_BYTES, BLOCK_BYTES),
		.codec = stored.codec,
	};
	return 0;
}

static int give_file_on_disk(void *context, uint32_t rank, uint32_t *node)
{
	*node = ((const struct indexer *)context)->contents->disk_order[rank];
	return 0;
}

static int append(void *output, const void *data, size_t length, struct error *error)
{
	return output_append(output, data, length, error);
}

int contents_write_index(const struct contents *contents, const struct squashfs_summary *squashfs,
                         struct output *output, struct error *error)
{
	const struct layout *layout = contents->layout;
	AUTO_FREE uint64_t *first_records = calloc(layout->tree->inodes.count, sizeof(uint64_t));
	struct indexer indexer = {.contents = contents, .first_records = first_records};
	struct index_source source = {
		.context = &indexer,
		.superblock = (const uint8_t *)&squashfs->superblock,
		.tables_checksum = squashfs->tables_checksum,
		.node_count = layout->node_count,
		.disk_order_count = contents->disk_order_count,
		.node = give_node,
		.block = give_block,
		.file_on_disk = give_file_on_disk,
	};

	if (!first_records)
		return error_no_memory(error);
	for (uint32_t node = 0; node < layout->node_count; node++) {
		uint64_t size = layout_inode(layout, node)->size;

		if (layout_has_data(layout, node)) {
			first_records[layout_inode_number(layout, node)] = source.block_count;
			source.block_count += DIVIDE_UP(size, BLOCK_BYTES);
		}
	}
	return index_write(&source, &(struct index_output){output, output->bytes, append}, error);
}
