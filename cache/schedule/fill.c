#include "cache/schedule/fill.h"

/* The queue's array is at most half used. */
#define QUEUED_PIECE_BYTES (2 * sizeof(struct piece))

static uint64_t load_bytes(const struct piece *piece)
{
	return piece->block.stored_bytes + ENTRY_OVERHEAD_BYTES + ALLOCATION_OVERHEAD_BYTES;
}

uint64_t fill_charged_bytes(const struct fill *fill)
{
	return (fill->queue.pieces.count - fill->queue.first) * QUEUED_PIECE_BYTES;
}

void fill_stop(struct fill *fill, unsigned tiers)
{
	fill->progress.tiers &= ~tiers;
	if (fill->progress.tiers)
		return;
	block_table_charge(fill->blocks, -(int64_t)fill_charged_bytes(fill));
	piece_queue_clear(&fill->queue);
	fill->queued_bytes = 0;
	fill->has_more = false;
}

void fill_start(struct fill *fill, struct fill_request request)
{
	fill_stop(fill, TIER_MEMORY | TIER_DISK);
	fill->progress = (struct fill_progress){.is_running = true, .tiers = request.tiers};
	fill->number++;
	fill->is_warm = request.is_warm;
	fill->has_more = true;
	if (request.is_warm)
		eviction_expire_all(&fill->blocks->eviction);
}

static void fail(struct fill *fill, int status)
{
	fill->progress.status = status;
	fill_stop(fill, TIER_MEMORY | TIER_DISK);
}

void fill_feed(struct fill *fill, const struct piece *pieces, size_t count, bool has_more)
{
	for (size_t i = 0; i < count && fill->has_more; i++) {
		if (piece_queue_push(&fill->queue, &pieces[i]) < 0) {
			fail(fill, -ENOMEM);
			break;
		}
		fill->queued_bytes += load_bytes(&pieces[i]);
		block_table_charge(fill->blocks, QUEUED_PIECE_BYTES);
	}
	fill->has_more &= has_more;
	if (fill_is_drained(fill)) {
		fill_stop(fill, TIER_MEMORY | TIER_DISK);
		fill->progress.is_running = false;
	}
}

bool fill_wants_pieces(const struct fill *fill, uint64_t enough_bytes)
{
	return fill->has_more && fill->queued_bytes < enough_bytes;
}

bool fill_is_drained(const struct fill *fill)
{
	return fill->progress.is_running && !fill->has_more && !fill->queued_bytes &&
	       !fill->flights;
}

/* Gives 0, -EAGAIN if it belongs in another fetch, or -ENOSPC. */
static int load(struct fill *fill, const struct piece *piece, struct fetch *fetch)
{
	struct block_table *blocks = fill->blocks;
	struct block_entry *entry = block_table_get(blocks, piece);
	int status = 0;

	if (!entry)
		return -ENOSPC;

	/* The hold also makes a block that is in memory the newest. */
	block_hold(blocks, entry);
	if (entry->state == BLOCK_ABSENT && !fetch_can_take(fetch, entry))
		status = -EAGAIN;
	else if (entry->state == BLOCK_ABSENT &&
	         !(block_table_make_room_to_fill(blocks, entry->bytes) &&
	           fetch_take(fetch, blocks, entry, false)))
		status = -ENOSPC;
	else
		handoff_expect(fill->handoff, piece, entry);
	block_release(blocks, entry);
	return status;
}

/* False if the piece has to wait for another fetch. */
static bool take_piece(struct fill *fill, const struct piece *piece, struct fetch *fetch)
{
	uint64_t start = piece->block.offset, end = start + piece->block.stored_bytes;
	unsigned tiers = piece->block.codec == CODEC_HOLE ? 0 : piece->tiers & fill->progress.tiers;

	if (tiers & TIER_DISK && !fetch_can_cover(fetch, start, end))
		return false;

	int status = tiers & TIER_MEMORY && !handoff_is_done(fill->handoff, piece)
	                     ? load(fill, piece, fetch)
	                     : 0;

	if (status == -ENOSPC) {
		fill->progress.status = fill->progress.status ? fill->progress.status : status;
		fill_stop(fill, TIER_MEMORY);
	}
	if (status == 0 && tiers & TIER_DISK)
		fetch_cover(fetch, start, end);
	return status == 0;
}

void fill_take(struct fill *fill, struct fetch *fetch)
{
	bool to_memory = fill->progress.tiers & TIER_MEMORY;

	assert(fetch->terms.purpose == (to_memory ? FETCH_FILL : FETCH_COPY));
	for (const struct piece *piece; (piece = piece_queue_peek(&fill->queue));) {
		/* What is wanted in memory comes first, so this is the end of it. */
		if (to_memory && !(piece->tiers & TIER_MEMORY)) {
			fill_stop(fill, TIER_MEMORY);
			break;
		}
		if (!take_piece(fill, piece, fetch))
			break;
		fill->progress.done_bytes += piece->block.bytes;
		fill->progress.memory_bytes += to_memory ? piece->block.bytes : 0;
		fill->queued_bytes -= load_bytes(piece);
		block_table_charge(fill->blocks, -(int64_t)QUEUED_PIECE_BYTES);
		piece_queue_pop(&fill->queue);
	}
	fill->flights += fetch->length > 0;
}

void fill_note_fetch(struct fill *fill, const struct fetch *fetch,
                     const struct fetch_result *result)
{
	assert(fill->flights > 0);
	fill->flights--;
	if (fetch->terms.fill_number != fill->number)
		return;

	/* It goes on past a bad sector. */
	if (result->status == -EIO)
		fill->progress.status = result->status;
	else if (result->status < 0)
		fail(fill, result->status);
	if (result->disk_cache_status < 0) {
		fill->progress.disk_status = result->disk_cache_status;
		fill_stop(fill, TIER_DISK);
	}
}
