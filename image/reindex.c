#include "image/reindex.h"

#include <sys/stat.h>

#include "image/file_scan.h"
#include "image/index_writer.h"

struct copier {
	struct index *index;
	uint64_t *checksums; /* for each block record */

	struct node owner; /* of the record last asked for */
	char name[MAX_NAME_BYTES + 1];
	char target[MAX_TARGET_BYTES + 1];
};

static int find_checksums(struct copier *copier, struct image *image, struct progress *progress,
                          struct error *error)
{
	AUTO(file_scan)
	files = file_scan_new(
		image, &(struct file_scan_options){.progress = progress, .activity = "indexing"});

	if (!files)
		return error_no_memory(error);
	for (const struct listed_file *listed; (listed = file_scan_next(files));) {
		struct node file = listed->node;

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
	return 0;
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

static bool owns(const struct node *node, uint64_t record)
{
	return S_ISREG(node->mode) && record - node->first < node_block_count(node);
}

/* An index that was built in memory has its records in the order of their nodes. */
static int copy_block(void *context, uint64_t record, struct block *block)
{
	struct copier *copier = context;
	struct node *owner = &copier->owner;
	int status = record == 0 ? index_node(copier->index, ROOT_NODE, owner) : 0;

	while (status == 0 && !owns(owner, record))
		status = index_node(copier->index, owner->number + 1, owner);
	if (status == 0)
		status = index_block(copier->index, owner, record - owner->first, block);
	block->checksum = copier->checksums[record];
	return status;
}

static int copy_file_on_disk(void *context, uint32_t rank, uint32_t *number)
{
	struct node file;
	int status = index_file_on_disk(((struct copier *)context)->index, rank, &file);

	if (status == 0)
		*number = file.number;
	return status;
}

static int append(void *sink, const void *data, size_t length, struct error *error)
{
	return sink_append(sink, data, length, error);
}

int reindex_image(struct image *image, struct sink *sink, struct progress *progress,
                  struct error *error)
{
	const struct index_summary *summary = index_summary(image->index);
	AUTO_FREE uint64_t *checksums = calloc(summary->block_count + 1, sizeof(*checksums));
	struct copier copier = {.index = image->index, .checksums = checksums};
	struct index_source source = {
		.context = &copier,
		.superblock = summary->superblock,
		.flags = FOOTER_FOREIGN,
		.node_count = summary->node_count,
		.disk_order_count = summary->disk_order_count,
		.block_count = summary->block_count,
		.tables_checksum = summary->tables_checksum,
		.block_halvings = summary->block_halvings,
		.node = copy_node,
		.block = copy_block,
		.file_on_disk = copy_file_on_disk,
	};
	int status = checksums ? find_checksums(&copier, image, progress, error)
	                       : error_no_memory(error);

	if (status < 0)
		return status;
	return index_write(&source, &(struct index_output){sink, .write = append}, error);
}
