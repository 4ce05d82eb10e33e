#include "image/sweep.h"

#include <inttypes.h>
#include <xxhash.h>

#include "image/block.h"
#include "image/scan.h"

static_assert(MAX_UNPACKED_BYTES <= SCAN_MAX_BYTES, "a stored block is read at once");

enum mark {
	MET = 1 << 0,
	DAMAGED = 1 << 1,
};

/* Many records in a row may come from one stored block. */
struct unpacked {
	struct block block;
	uint32_t length;
	uint8_t data[MAX_UNPACKED_BYTES];
};

struct sweep {
	struct index *index;
	struct scan *scan;
	struct progress *progress;
	uint32_t rank;
	uint8_t *marks; /* for each node */

	struct block previous;       /* in this file */
	enum scan_mode mode;         /* SCAN_ASIDE from where a file goes on in a fragment */
	struct unpacked unpacked[2]; /* for each of the two modes */
};

struct sweep *sweep_new(struct image *image, struct progress *progress, const char *activity)
{
	const struct index_summary *summary = index_summary(image->index);
	AUTO(sweep) sweep = calloc(1, sizeof(*sweep));

	if (!sweep)
		return NULL;
	sweep->index = image->index;
	sweep->progress = progress;
	sweep->scan = scan_new(image->store, 0, summary->data_end);
	sweep->marks = calloc(summary->node_count, 1);
	progress_phase(progress, activity, summary->disk_order_count, summary->file_bytes);
	return sweep->scan && sweep->marks ? TAKE(sweep) : NULL;
}

void sweep_free(struct sweep *sweep)
{
	if (!sweep)
		return;
	scan_free(sweep->scan);
	free(sweep->marks);
	free(sweep);
}

bool sweep_next_file(struct sweep *sweep, struct node *file)
{
	while (sweep->rank < index_summary(sweep->index)->disk_order_count &&
	       index_outage(sweep->index, NULL) == 0) {
		if (index_file_on_disk(sweep->index, sweep->rank++, file) < 0 ||
		    sweep_has_met(sweep, file))
			continue;
		sweep->marks[file->number] |= MET;
		progress_add(sweep->progress, 1, 0);
		return true;
	}
	return false;
}

bool sweep_has_met(const struct sweep *sweep, const struct node *file)
{
	return sweep->marks[file->inode] & MET;
}

bool sweep_found_damage(const struct sweep *sweep, const struct node *file)
{
	return sweep->marks[file->inode] & DAMAGED;
}

static int read_stored(struct sweep *sweep, struct block *block, const uint8_t **stored,
                       struct error *error)
{
	const enum scan_mode attempts[] = {sweep->mode, SCAN_FRESH};

	for (size_t i = 0; i < ARRAY_SIZE(attempts); i++) {
		int status = scan_read(sweep->scan, block->offset, block->stored_bytes, attempts[i],
		                       stored, error);

		if (status < 0)
			return status;
		if (!index_summary(sweep->index)->has_checksums)
			block->checksum = XXH3_64bits(*stored, block->stored_bytes);
		if (block_is_intact(sweep->index, block, *stored))
			return 0;
	}
	return error_say(error, -EIO, "the block at offset %" PRIu64 " fails its checksum",
	                 block->offset);
}

static bool holds(const struct sweep *sweep, const struct unpacked *unpacked,
                  const struct block *block)
{
	const struct block *held = &unpacked->block;

	return held->offset == block->offset && held->stored_bytes == block->stored_bytes &&
	       held->codec == block->codec &&
	       (held->checksum == block->checksum || !index_summary(sweep->index)->has_checksums) &&
	       block->skip_bytes + block->bytes <= unpacked->length;
}

static int read_compressed(struct sweep *sweep, struct piece *piece, struct error *error)
{
	struct unpacked *unpacked = &sweep->unpacked[sweep->mode == SCAN_ASIDE];
	struct block *block = &piece->block;

	if (!holds(sweep, unpacked, block)) {
		const uint8_t *stored;
		int status = read_stored(sweep, block, &stored, error);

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
	piece->data = unpacked->data + block->skip_bytes;
	return 0;
}

static void choose_mode(struct sweep *sweep, uint64_t number, const struct block *block)
{
	const struct block *previous = &sweep->previous;

	if (number == 0)
		sweep->mode = SCAN_ONWARD;
	else if (block->offset != previous->offset &&
	         block->offset != previous->offset + previous->stored_bytes)
		sweep->mode = SCAN_ASIDE;
	sweep->previous = *block;
}

static int read_piece(struct sweep *sweep, const struct node *file, uint64_t number,
                      struct piece *piece, struct error *error)
{
	if (index_block(sweep->index, file, number, &piece->block) < 0) {
		int outage = index_outage(sweep->index, error);

		return outage < 0 ? outage
		                  : error_say(error, -EIO, "its part of the index is damaged");
	}
	choose_mode(sweep, number, &piece->block);
	progress_add(sweep->progress, 0, piece->block.bytes);

	piece->data = NULL;
	if (piece->block.codec == CODEC_HOLE)
		return 0;
	if (piece->block.codec == CODEC_RAW)
		return read_stored(sweep, &piece->block, &piece->data, error);
	return read_compressed(sweep, piece, error);
}

int sweep_read(struct sweep *sweep, const struct node *file, uint64_t number, struct piece *piece,
               struct error *error)
{
	int status = read_piece(sweep, file, number, piece, error);

	if (status == -EIO)
		sweep->marks[file->inode] |= DAMAGED;
	return status;
}
