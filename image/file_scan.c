#include "image/file_scan.h"

#include <inttypes.h>
#include <xxhash.h>

#include "image/block.h"
#include "image/scan.h"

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
	uint32_t rank;
	uint8_t *marks; /* for each node */

	struct block previous;       /* in this file */
	enum scan_mode mode;         /* SCAN_RANDOM from where a file goes on in a fragment */
	struct unpacked unpacked[2]; /* for each of the two modes */
};

struct file_scan *file_scan_new(struct image *image, struct progress *progress,
                                const char *activity)
{
	const struct index_summary *summary = index_summary(image->index);
	AUTO(file_scan) files = calloc(1, sizeof(*files));

	if (!files)
		return NULL;
	files->index = image->index;
	files->progress = progress;
	files->scan = scan_new(image->store, 0, summary->data_end);
	files->marks = calloc(summary->node_count, 1);
	progress_phase(progress, activity, summary->disk_order_count, summary->file_bytes);
	return files->scan && files->marks ? TAKE(files) : NULL;
}

void file_scan_free(struct file_scan *files)
{
	if (!files)
		return;
	scan_free(files->scan);
	free(files->marks);
	free(files);
}

bool file_scan_next(struct file_scan *files, struct node *file)
{
	while (files->rank < index_summary(files->index)->disk_order_count &&
	       index_outage(files->index, NULL) == 0) {
		if (index_file_on_disk(files->index, files->rank++, file) < 0 ||
		    file_scan_has_visited(files, file))
			continue;
		files->marks[file->number] |= VISITED;
		progress_add(files->progress, 1, 0);
		return true;
	}
	return false;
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
		if (!index_summary(files->index)->has_checksums)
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
	       (held->checksum == block->checksum || !index_summary(files->index)->has_checksums) &&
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
	if (index_block(files->index, file, number, &out->block) < 0) {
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
