#include "cache/replay/synthetic.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "cache/predict/shuffle/permutation.h"
#include "image/index_writer.h"

#define FILES_PER_CLASS 1000

/* The nodes are the root, the classes and then the files. */
struct dataset {
	uint32_t class_count, file_count;
	uint64_t file_bytes;
	char name[16];
};

static int dataset_node(void *context, uint32_t number, struct node *node, const char **name,
                        UNUSED const char **target)
{
	struct dataset *dataset = context;
	uint32_t first_file = 1 + dataset->class_count;

	*node = (struct node){
		.number = number, .inode = number, .links = 1, .mode = S_IFDIR | 0755};
	if (number == ROOT_NODE) {
		node->first = 1;
		node->size = dataset->class_count;
	} else if (number < first_file) {
		uint32_t files_before = (number - 1) * FILES_PER_CLASS;

		node->first = first_file + files_before;
		node->size = MIN(dataset->file_count - files_before, FILES_PER_CLASS);
	} else {
		node->mode = S_IFREG | 0644;
		node->parent = 1 + (number - first_file) / FILES_PER_CLASS;
		node->first = (number - first_file) * dataset->file_bytes;
		node->size = dataset->file_bytes;
	}
	if (number != ROOT_NODE)
		node->name_bytes = snprintf(dataset->name, sizeof(dataset->name), "%010u%s",
		                            (unsigned)number, number < first_file ? "" : ".jpg");
	*name = dataset->name;
	return 0;
}

static int dataset_block(UNUSED void *context, const struct node *file, uint64_t number,
                         struct block *block)
{
	*block = (struct block){
		.offset = SQUASHFS_SUPERBLOCK_BYTES + file->first + number * BLOCK_BYTES,
		.stored_bytes = MIN(file->size - number * BLOCK_BYTES, BLOCK_BYTES),
	};
	return 0;
}

int synthetic_index(uint32_t file_count, uint64_t file_bytes, struct index **out,
                    struct error *error)
{
	static const uint8_t superblock[SQUASHFS_SUPERBLOCK_BYTES];
	struct dataset dataset = {
		.class_count = DIVIDE_UP(file_count, FILES_PER_CLASS),
		.file_count = file_count,
		.file_bytes = file_bytes,
	};
	AUTO_FREE uint32_t *disk_order = calloc(file_count + 1, sizeof(*disk_order));
	struct index_source source = {
		.context = &dataset,
		.superblock = superblock,
		.flags = FOOTER_FOREIGN | FOOTER_NO_CHECKSUMS,
		.node_count = 1 + dataset.class_count + file_count,
		.disk_order = disk_order,
		.disk_order_count = file_count,
		.node = dataset_node,
		.block = dataset_block,
	};
	AUTO_CLOSE int fd = memfd_create("index", MFD_CLOEXEC);

	if (fd < 0 || !disk_order)
		return error_set(error, -errno, "cannot make an index in memory");
	for (uint32_t rank = 0; rank < file_count; rank++)
		disk_order[rank] = 1 + dataset.class_count + rank;

	int status = index_write(&source, &(struct output){.fd = fd}, error);

	return status < 0 ? status : index_open_memory(fd, out, error);
}

uint32_t synthetic_node(const struct index *index, uint32_t number)
{
	return index_summary(index)->folder_count + number;
}

uint32_t *synthetic_shuffle(const struct index *index, uint32_t count, uint32_t seed)
{
	struct permutation *permutation = permutation_of_seed(NULL, seed, count);
	uint32_t *nodes = permutation ? calloc(count, sizeof(*nodes)) : NULL;

	for (uint32_t i = 0; nodes && i < count; i++)
		nodes[i] = synthetic_node(index, permutation_at(permutation, i));
	if (permutation)
		permutation_put(permutation);
	return nodes;
}
