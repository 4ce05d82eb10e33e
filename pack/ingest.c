#include "pack/ingest.h"

#include "pack/staging.h"

int ingest_load(void *sources, uint32_t inode, void *buffer, struct error *error)
{
	struct source_file file;
	int result = source_open(sources, inode, &file, error);

	if (result == 0)
		result = source_read(&file, 0, buffer, file.size, error);
	source_close(&file);
	return result;
}

struct large_file {
	struct source_file location;
	struct progress *progress;
	uint64_t counted_bytes; /* a possible copy is read twice */
};

static int read_large_file(void *context, uint64_t offset, void *buffer, size_t length,
                           struct error *error)
{
	struct large_file *file = context;
	uint64_t reached = MAX(offset + length, file->counted_bytes);

	progress_add(file->progress, 0, reached - file->counted_bytes);
	file->counted_bytes = reached;
	return source_read(&file->location, offset, buffer, length, error);
}

/* Small files are left to the workers, which keeps several reads in flight. */
static int ingest_file(struct packer *packer, struct staging *staging, size_t rank, uint32_t inode,
                       struct error *error)
{
	uint64_t size = packer->tree.inodes.items[inode].size;
	uint32_t number = NO_DATA;
	struct large_file large = {.progress = packer->progress};
	struct data_reader reader;
	int result;

	if (size > SMALL_FILE_BYTES) {
		reader = (struct data_reader){read_large_file, &large, true};
		result = source_open(&packer->sources, inode, &large.location, error);
		if (result == 0)
			result = data_add(packer->data, size, &reader, &number, error);
		source_close(&large.location);
	} else if (staging && staging_take(staging, rank, &reader)) {
		result = data_add(packer->data, size, &reader, &number, error);
	} else {
		result = data_add_deferred(packer->data, size, inode, &number, error);
	}
	tree_set_data(&packer->tree, inode, number);
	progress_add(packer->progress, 1, size - large.counted_bytes);
	return result;
}

int ingest_files(struct packer *packer, const struct order *order, struct error *error)
{
	const uint32_t *inodes = order->inodes.items;
	size_t files_left = order->inodes.count;
	uint64_t bytes_left = order->bytes;
	int result = sources_flush(&packer->sources, error);

	while (files_left > 0 && result == 0) {
		AUTO(staging) staging = NULL;
		size_t count = files_left;

		result = staging_open(packer, inodes, &count, &staging, error);
		if (staging || files_left == order->inodes.count)
			progress_phase(packer->progress, "packing", files_left, bytes_left);
		for (size_t i = 0; i < count && result == 0; i++) {
			result = ingest_file(packer, staging, i, inodes[i], error);
			bytes_left -= packer->tree.inodes.items[inodes[i]].size;
		}
		inodes += count;
		files_left -= count;
	}
	return result;
}
