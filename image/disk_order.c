#include "image/disk_order.h"

#include <string.h>

#define MAX_FILE_BYTES \
	(sizeof(struct listed_file) + MAX_LISTED_BLOCKS * sizeof(struct block) + PATH_MAX)
/* For each file: its pointer, its key, and the copy of that which qsort() makes. */
#define TABLE_BYTES (3 * sizeof(uint64_t))
#define USUAL_PATH_BYTES 48

struct disk_order {
	struct index *index;
	bool with_paths;
	uint64_t memory_bytes;
	uint64_t mean_bytes; /* that a file takes, as far as is known */

	/* The batch is the ranks from @first up to @end. */
	uint32_t first, next, end;
	const struct listed_file **files; /* in one allocation with the keys and the files */
};

struct disk_order *disk_order_new(struct index *index, uint64_t memory_bytes, bool with_paths)
{
	const struct index_summary *summary = index_summary(index);
	uint64_t mean_blocks = DIVIDE_UP(summary->block_count, MAX(summary->disk_order_count, 1));
	AUTO_FREE struct disk_order *order = malloc(sizeof(*order));

	assert(memory_bytes >= MIB);
	if (!order)
		return NULL;
	*order = (struct disk_order){
		.index = index,
		.with_paths = with_paths,
		.memory_bytes = memory_bytes,
		.mean_bytes = sizeof(struct listed_file) + (with_paths ? USUAL_PATH_BYTES : 0) +
	                      MIN(mean_blocks, MAX_LISTED_BLOCKS) * sizeof(struct block),
		.files = malloc(memory_bytes),
	};
	return order->files ? TAKE(order) : NULL;
}

void disk_order_free(struct disk_order *order)
{
	if (order)
		free(order->files);
	free(order);
}

/* Gives the bytes that it has filled, or 0 if the file cannot be had. */
static size_t look_up(struct disk_order *order, uint32_t rank, struct listed_file *file)
{
	size_t count = 0, path_bytes = 0;

	if (index_file_on_disk(order->index, rank, &file->node) < 0)
		return 0;
	while (count < MIN(node_block_count(&file->node), MAX_LISTED_BLOCKS) &&
	       index_block(order->index, &file->node, count, &file->blocks[count]) == 0)
		count++;

	char *path = order->with_paths ? (char *)&file->blocks[count] : NULL;

	if (path && index_path(order->index, file->node.number, path) < 0)
		return 0;
	if (path)
		path_bytes = ROUND_UP(strlen(path) + 1, _Alignof(struct listed_file));
	file->block_count = count;
	file->path = path;
	return sizeof(*file) + count * sizeof(struct block) + path_bytes;
}

static int compare_keys(const void *left, const void *right)
{
	return (*(const uint64_t *)left > *(const uint64_t *)right) -
	       (*(const uint64_t *)left < *(const uint64_t *)right);
}

/* If the files take more room than was thought, it makes no batch, and the next will be smaller. */
static void load_batch(struct disk_order *order)
{
	uint32_t left = index_summary(order->index)->disk_order_count - order->next;
	uint32_t count =
		MIN(left, order->memory_bytes / 16 * 15 / (TABLE_BYTES + order->mean_bytes));
	uint64_t *keys = (uint64_t *)(order->files + count);
	char *files = (char *)(keys + count);
	uint64_t room_bytes = order->memory_bytes - count * TABLE_BYTES, used_bytes = 0;
	uint32_t done = 0;

	for (uint32_t position = 0, number; position < count; position++) {
		if (index_number_on_disk(order->index, order->next + position, &number) < 0 &&
		    index_outage(order->index, NULL) < 0)
			return;
		keys[position] = (uint64_t)number << 32 | position;
	}
	qsort(keys, count, sizeof(*keys), compare_keys);

	for (; done < count && used_bytes + MAX_FILE_BYTES <= room_bytes; done++) {
		if (index_outage(order->index, NULL) < 0)
			return;

		struct listed_file *file = (void *)(files + used_bytes);
		uint32_t position = (uint32_t)keys[done];
		size_t bytes = look_up(order, order->next + position, file);

		order->files[position] = bytes ? file : NULL;
		used_bytes += bytes;
	}
	assert(done > 0);
	order->mean_bytes = DIVIDE_UP(used_bytes, done);
	order->first = order->next;
	order->end = order->next + (done == count ? count : 0);
}

const struct listed_file *disk_order_next(struct disk_order *order)
{
	const struct listed_file *file = NULL;

	while (!file && order->next < index_summary(order->index)->disk_order_count &&
	       index_outage(order->index, NULL) == 0) {
		if (order->next == order->end)
			load_batch(order);
		else
			file = order->files[order->next++ - order->first];
	}
	return file;
}
