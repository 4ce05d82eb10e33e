#include "image/tour.h"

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

struct tour {
	struct index *index;
	struct scan *scan;
	struct progress *progress;
	uint32_t rank;
	uint8_t *marks; /* for each node */

	struct block previous;       /* in this file */
	enum scan_mode mode;         /* SCAN_ASIDE from where a file goes on in a fragment */
	struct unpacked unpacked[2]; /* for each of the two modes */
};

struct tour *tour_new(struct image *image, struct progress *progress, const char *activity)
{
	const struct index_summary *summary = index_summary(image->index);
	AUTO(tour) tour = calloc(1, sizeof(*tour));

	if (!tour)
		return NULL;
	tour->index = image->index;
	tour->progress = progress;
	tour->scan = scan_new(image->store, 0, summary->data_end);
	tour->marks = calloc(summary->node_count, 1);
	progress_phase(progress, activity, summary->disk_order_count, summary->file_bytes);
	return tour->scan && tour->marks ? TAKE(tour) : NULL;
}

void tour_free(struct tour *tour)
{
	if (!tour)
		return;
	scan_free(tour->scan);
	free(tour->marks);
	free(tour);
}

bool tour_next_file(struct tour *tour, struct node *file)
{
	while (tour->rank < index_summary(tour->index)->disk_order_count &&
	       index_outage(tour->index, NULL) == 0) {
		if (index_file_on_disk(tour->index, tour->rank++, file) < 0 ||
		    tour_has_met(tour, file))
			continue;
		tour->marks[file->number] |= MET;
		progress_add(tour->progress, 1, 0);
		return true;
	}
	return false;
}

bool tour_has_met(const struct tour *tour, const struct node *file)
{
	return tour->marks[file->inode] & MET;
}

bool tour_found_damage(const struct tour *tour, const struct node *file)
{
	return tour->marks[file->inode] & DAMAGED;
}

static int read_stored(struct tour *tour, struct block *block, const uint8_t **stored,
                       struct error *error)
{
	const enum scan_mode attempts[] = {tour->mode, SCAN_FRESH};

	for (size_t i = 0; i < ARRAY_SIZE(attempts); i++) {
		int status = scan_read(tour->scan, block->offset, block->stored_bytes, attempts[i],
		                       stored, error);

		if (status < 0)
			return status;
		if (!index_summary(tour->index)->has_checksums)
			block->checksum = XXH3_64bits(*stored, block->stored_bytes);
		if (block_is_intact(tour->index, block, *stored))
			return 0;
	}
	return error_say(error, -EIO, "the block at offset %" PRIu64 " fails its checksum",
	                 block->offset);
}

static bool holds(const struct tour *tour, const struct unpacked *unpacked,
                  const struct block *block)
{
	const struct block *held = &unpacked->block;

	return held->offset == block->offset && held->stored_bytes == block->stored_bytes &&
	       held->codec == block->codec &&
	       (held->checksum == block->checksum || !index_summary(tour->index)->has_checksums) &&
	       block->skip_bytes + block->bytes <= unpacked->length;
}

static int read_compressed(struct tour *tour, struct tour_piece *piece, struct error *error)
{
	struct unpacked *unpacked = &tour->unpacked[tour->mode == SCAN_ASIDE];
	struct block *block = &piece->block;

	if (!holds(tour, unpacked, block)) {
		const uint8_t *stored;
		int status = read_stored(tour, block, &stored, error);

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

static void choose_mode(struct tour *tour, uint64_t number, const struct block *block)
{
	const struct block *previous = &tour->previous;

	if (number == 0)
		tour->mode = SCAN_ONWARD;
	else if (block->offset != previous->offset &&
	         block->offset != previous->offset + previous->stored_bytes)
		tour->mode = SCAN_ASIDE;
	tour->previous = *block;
}

static int read_piece(struct tour *tour, const struct node *file, uint64_t number,
                      struct tour_piece *piece, struct error *error)
{
	if (index_block(tour->index, file, number, &piece->block) < 0) {
		int outage = index_outage(tour->index, error);

		return outage < 0 ? outage
		                  : error_say(error, -EIO, "its part of the index is damaged");
	}
	choose_mode(tour, number, &piece->block);
	progress_add(tour->progress, 0, piece->block.bytes);

	piece->data = NULL;
	if (piece->block.codec == CODEC_HOLE)
		return 0;
	if (piece->block.codec == CODEC_RAW)
		return read_stored(tour, &piece->block, &piece->data, error);
	return read_compressed(tour, piece, error);
}

int tour_read(struct tour *tour, const struct node *file, uint64_t number, struct tour_piece *piece,
              struct error *error)
{
	int status = read_piece(tour, file, number, piece, error);

	if (status == -EIO)
		tour->marks[file->inode] |= DAMAGED;
	return status;
}
