#include "image/file_scan.h"

#include <inttypes.h>
#include <xxhash.h>

#include "base/memory.h"
#include "image/block.h"
#include "image/scan.h"

/* The code, the libraries, the connections and the unpacked blocks. */
#define PROGRAM_BYTES (20 * MIB)
#define MIN_PAGES_BYTES (8 * MIB)

static_assert(MAX_UNPACKED_BYTES <= SCAN_MAX_BYTES, "a stored block is read at once");

enum mark {
	VISITED = 1 << 0,
	DAMAGED = 1 << 1,
};

/* Many records in a row may come from one stored block. */
struct unpacked {
	struct block block;
	uint32_t length;
	uint8_t data[MAX_UNPACKED_BYTES];
};

struct file_scan {
	struct index *index;
	struct scan *scan;
	struct progress *progress;
	struct disk_order *order;
	const struct listed_file *current;
	uint8_t *marks; /* for each node */

	struct block previous;       /* in this file */
	enum scan_mode mode;         /* SCAN_RANDOM from where a file goes on in a fragment */
	struct unpacked unpacked[2]; /* for each of the two modes */
};

/*
 * Gives a batch's share, and the index the rest. If that holds it all, a batch need only touch
 * its pages densely enough that they are read ahead. Else each batch reads them anew, so it is
 * large.
 */
static uint64_t divide_memory(struct index *index, uint64_t bytes)
{
	uint64_t index_bytes = index_summary(index)->index_bytes;
	uint64_t batch_bytes = index_bytes / 8 + MIB;

	if (index_bytes + index_bytes / 4 + 2 * MIB > bytes)
		batch_bytes = bytes - MAX(bytes / 8, MIN_PAGES_BYTES);
	/* A request for pages takes up to an eighth of their limit again. */
	index_set_memory_limit(index, (bytes - batch_bytes) / 9 * 8);
	return batch_bytes;
}

struct file_scan *file_scan_new(struct image *image, uint64_t memory_bytes, bool with_paths,
                                struct progress *progress, const char *activity)
{
	const struct index_summary *summary = index_summary(image->index);
	uint64_t total_bytes = memory_bytes ?: memory_measure().available_bytes / 2;
	uint64_t scan_bytes = CLAMP(total_bytes / 8, 8 * MIB, SCAN_BUFFER_BYTES);
	uint64_t fixed_bytes = PROGRAM_BYTES + scan_bytes + summary->node_count;
	uint64_t left_bytes = MAX(total_bytes, fixed_bytes + 2 * MIN_PAGES_BYTES) - fixed_bytes;
	AUTO(file_scan) files = calloc(1, sizeof(*files));

	if (!files)
		return NULL;
	files->index = image->index;
	files->progress = progress;
	files->order =
		disk_order_new(image->index, divide_memory(image->index, left_bytes), with_paths);
	files->scan = scan_new(image->store, 0, summary->data_end, scan_bytes);
	files->marks = calloc(summary->node_count, 1);
	if (!files->order || !files->scan || !files->marks)
		return NULL;
	progress_phase(progress, activity, summary->disk_order_count, summary->file_bytes);
	return TAKE(files);
}

void file_scan_free(struct file_scan *files)
{
	if (!files)
		return;
	disk_order_free(files->order);
	scan_free(files->scan);
	free(files->marks);
	free(files);
}

const struct listed_file *file_scan_next(struct file_scan *files)
{
	do
		files->current = disk_order_next(files->order);
	while (files->current && file_scan_has_visited(files, &files->current->node));

	if (files->current) {
		files->marks[files->current->node.number] |= VISITED;
		progress_add(files->progress, 1, 0);
	}
	return files->current;
}

bool file_scan_has_visited(const struct file_scan *files, const struct node *file)
{
	return files->marks[file->inode] & VISITED;
}

bool file_scan_found_damage(const struct file_scan *files, const struct node *file)
{
	return files->marks[file->inode] & DAMAGED;
}

static int read_stored(struct file_scan *files, struct block *block, const uint8_t **stored,
                       struct error *error)
{
	const enum scan_mode attempts[] = {files->mode, SCAN_FRESH};

	for (size_t i = 0; i < ARRAY_SIZE(attempts); i++) {
		int status = scan_read(files->scan, block->offset, block->stored_bytes, attempts[i],
		                       stored, error);

		if (status < 0)
			return status;
		if (!index_has_checksum_at(files->index, block->offset))
			block->checksum = XXH3_64bits(*stored, block->stored_bytes);
		if (block_is_intact(files->index, block, *stored))
			return 0;
	}
	return error_say(error, -EIO, "the block at offset %" PRIu64 " fails its checksum",
	                 block->offset);
}

static bool holds(const struct file_scan *files, const struct unpacked *unpacked,
                  const struct block *block)
{
	const struct block *held = &unpacked->block;

	return held->offset == block->offset && held->stored_bytes == block->stored_bytes &&
	       held->codec == block->codec &&
	       (held->checksum == block->checksum ||
	        !index_has_checksum_at(files->index, block->offset)) &&
	       block->skip_bytes + block->bytes <= unpacked->length;
}

static int read_compressed(struct file_scan *files, struct file_block *out, struct error *error)
{
	struct unpacked *unpacked = &files->unpacked[files->mode == SCAN_RANDOM];
	struct block *block = &out->block;

	if (!holds(files, unpacked, block)) {
		const uint8_t *stored;
		int status = read_stored(files, block, &stored, error);

		if (status < 0)
			return status;

		int length = block_unpack(block, stored, unpacked->data);

		unpacked->block = *block;
		unpacked->length = MAX(length, 0);
		if (length < 0)
			return error_say(error, -EIO,
			                 "the block at offset %" PRIu64 " cannot be unpacked",
			                 block->offset);
	}
	block->checksum = unpacked->block.checksum;
	out->data = unpacked->data + block->skip_bytes;
	return 0;
}

static void choose_mode(struct file_scan *files, uint64_t number, const struct block *block)
{
	const struct block *previous = &files->previous;

	if (number == 0)
		files->mode = SCAN_SEQUENTIAL;
	else if (block->offset != previous->offset &&
	         block->offset != previous->offset + previous->stored_bytes)
		files->mode = SCAN_RANDOM;
	files->previous = *block;
}

static int read_block(struct file_scan *files, const struct node *file, uint64_t number,
                      struct file_block *out, struct error *error)
{
	const struct listed_file *listed = files->current;

	if (listed && listed->node.number == file->number && number < listed->block_count) {
		out->block = listed->blocks[number];
	} else if (index_block(files->index, file, number, &out->block) < 0) {
		int outage = index_outage(files->index, error);

		return outage < 0 ? outage
		                  : error_say(error, -EIO, "its part of the index is damaged");
	}
	choose_mode(files, number, &out->block);
	progress_add(files->progress, 0, out->block.bytes);

	out->data = NULL;
	if (out->block.codec == CODEC_HOLE)
		return 0;
	if (out->block.codec == CODEC_RAW)
		return read_stored(files, &out->block, &out->data, error);
	return read_compressed(files, out, error);
}

int file_scan_read(struct file_scan *files, const struct node *file, uint64_t number,
                   struct file_block *out, struct error *error)
{
	int status = read_block(files, file, number, out, error);

	if (status == -EIO)
		files->marks[file->inode] |= DAMAGED;
	return status;
}
