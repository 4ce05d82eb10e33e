#include "image/reindex.h"

#include "image/file_scan.h"
#include "image/index_writer.h"

struct copier {
	struct index *index;
	uint64_t *checksums; /* for each block record */
	uint32_t *disk_order;
	char name[MAX_NAME_BYTES + 1];
	char target[MAX_TARGET_BYTES + 1];
};

static int find_checksums(struct copier *copier, struct image *image, struct progress *progress,
                          struct error *error)
{
	AUTO(file_scan) files = file_scan_new(image, 0, false, progress, "indexing");
	uint32_t rank = 0;

	if (!files)
		return error_no_memory(error);
	for (const struct listed_file *listed; (listed = file_scan_next(files));) {
		struct node file = listed->node;

		copier->disk_order[rank++] = file.number;
		for (uint64_t number = 0; number < node_block_count(&file); number++) {
			struct file_block current;
			char path[PATH_MAX];
			int status = file_scan_read(files, &file, number, &current, error);

			if (status == -EIO && index_path(image->index, file.number, path) == 0)
				error_prefix(error, "%s is damaged: %s", store_name(image->store),
				             path);
			if (status < 0)
				return status;
			copier->checksums[file.first + number] = current.block.checksum;
		}
	}
	return index_has_failed(image->index) ? error_set(error, -EIO, "cannot build the index")
	                                      : 0;
}

static int copy_node(void *context, uint32_t number, struct node *node, const char **name,
                     const char **target)
{
	struct copier *copier = context;
	int status = index_node(copier->index, number, node);

	*name = copier->name;
	*target = copier->target;
	if (status == 0 && S_ISLNK(node->mode))
		status = index_target(copier->index, node, copier->target);
	return status < 0 ? status : index_name(copier->index, node, copier->name);
}

static int copy_block(void *context, const struct node *file, uint64_t number, struct block *block)
{
	const struct copier *copier = context;
	int status = index_block(copier->index, file, number, block);

	block->checksum = copier->checksums[file->first + number];
	return status;
}

int reindex_image(struct image *image, struct sink *sink, struct progress *progress,
                  struct error *error)
{
	const struct index_summary *summary = index_summary(image->index);
	AUTO_FREE uint64_t *checksums = calloc(summary->block_count + 1, sizeof(*checksums));
	AUTO_FREE uint32_t *disk_order = calloc(summary->disk_order_count + 1, sizeof(*disk_order));
	struct copier copier = {image->index, checksums, .disk_order = disk_order};
	struct index_source source = {
		.context = &copier,
		.superblock = summary->superblock,
		.flags = FOOTER_FOREIGN,
		.node_count = summary->node_count,
		.disk_order = disk_order,
		.disk_order_count = summary->disk_order_count,
		.tables_checksum = summary->tables_checksum,
		.block_halvings = summary->block_halvings,
		.node = copy_node,
		.block = copy_block,
	};
	int status = checksums && disk_order ? find_checksums(&copier, image, progress, error)
	                                     : error_no_memory(error);

	return status < 0 ? status : index_write(&source, &(struct output){.sink = sink}, error);
}
