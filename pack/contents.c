#include "pack/contents.h"

#include "image/index_writer.h"
#include "pack/squashfs.h"

static int compare_offsets(const void *left, const void *right, void *context)
{
	const union catalog_file *files = context;
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

	if (files[a].offset != files[b].offset)
		return files[a].offset < files[b].offset ? -1 : 1;
	return (a > b) - (a < b);
}

/* The node of each inode that has data, by offset. Allocated; NULL if memory runs out. */
static uint32_t *find_disk_order(const struct packer *packer, uint32_t *count)
{
	size_t file_count = packer->catalog.files.count;
	AUTO_FREE uint32_t *nodes = calloc(file_count + 1, sizeof(*nodes));
	uint32_t *order = nodes ? calloc(file_count + 1, sizeof(*order)) : NULL;

	*count = 0;
	if (!order)
		return NULL;
	for (uint32_t number = 0; number < packer->layout.node_count; number++) {
		struct node node = layout_node(&packer->layout, number);

		if (node_has_data(&node))
			nodes[node.first] = number;
	}

	/* The catalog is in order but for copies and fragments, so sorting it is kind to caches. */
	for (uint32_t data = 0; data < file_count; data++)
		if (nodes[data] != ROOT_NODE)
			order[(*count)++] = data;
	qsort_r(order, *count, sizeof(*order), compare_offsets, packer->catalog.files.items);
	for (uint32_t rank = 0; rank < *count; rank++)
		order[rank] = nodes[order[rank]];
	return order;
}

int contents_node(void *context, uint32_t number, struct node *node, const char **name,
                  const char **target)
{
	const struct packer *packer = context;

	*node = layout_node(&packer->layout, number);
	*name = packer->tree.names.items + node->name_offset;
	*target = S_ISLNK(node->mode) ? packer->tree.targets.items + node->first : NULL;
	return 0;
}

static int give_block(void *packer, const struct node *file, uint64_t number, struct block *block)
{
	return catalog_block(&((struct packer *)packer)->catalog, file, number, block, NULL);
}

int contents_write(struct packer *packer, const uint32_t *source_order, struct error *error)
{
	progress_phase(packer->progress, "indexing", 0, 0);

	struct squash_superblock superblock;
	uint32_t count;
	AUTO_FREE uint32_t *disk_order = find_disk_order(packer, &count);
	struct index_source source = {
		.context = packer,
		.superblock = (const uint8_t *)&superblock,
		.node_count = packer->layout.node_count,
		.disk_order = disk_order,
		.disk_order_count = count,
		.has_source_order = !packer->options->omits_source_order,
		.source_order = source_order,
		.node = contents_node,
		.block = give_block,
	};

	if (!disk_order)
		return error_no_memory(error);

	int result = squashfs_write(packer, disk_order, count, &superblock, &source.tables_checksum,
	                            error);

	if (result == 0)
		result = index_write(&source, &packer->output, error);
	if (result == 0)
		result = interrupt_check(packer->options->interrupted, packer->options->image,
		                         error);
	return result < 0
	               ? result
	               : sink_commit(packer->output.sink, &superblock, sizeof(superblock), error);
}
