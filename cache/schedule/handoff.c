#include "cache/schedule/handoff.h"

#include "cache/budget.h"

/* A record's state is a bit for each of its pages that the kernel has, and these. */
#define COUNTED_AS_SHARER (UINT32_C(1) << 16)
#define COUNTED_INODE (UINT32_C(1) << 17)
#define LEAST_REFAULTS 8
static_assert(BLOCK_BYTES / (4 * KIB) == 16, "the pages' bits end below the flags");

int handoff_init(struct handoff *handoff, uint64_t record_count)
{
	*handoff = (struct handoff){.record_count = record_count};
	handoff->records = calloc(record_count + 1, sizeof(*handoff->records));
	return handoff->records ? 0 : -ENOMEM;
}

void handoff_stop(struct handoff *handoff)
{
	free(handoff->records);
	piece_queue_clear(&handoff->pushes);
	*handoff = (struct handoff){0};
}

static uint32_t pages_before(uint32_t bytes)
{
	return (UINT32_C(1) << DIVIDE_UP(bytes, page_bytes())) - 1;
}

bool handoff_is_done(const struct handoff *handoff, const struct piece *piece)
{
	uint32_t all = pages_before(piece->block.bytes);

	return handoff->records && (handoff->records[piece->record] & all) == all;
}

void handoff_expect(struct handoff *handoff, const struct piece *piece, struct block_entry *entry)
{
	if (!handoff->records)
		return;
	block_add_sharers(entry, !(handoff->records[piece->record] & COUNTED_AS_SHARER));
	handoff->records[piece->record] |= COUNTED_AS_SHARER;

	/* Without the push, the kernel takes the piece when it is first read. */
	piece_queue_push(&handoff->pushes, piece);
}

struct block_entry *handoff_next_push(struct handoff *handoff, const struct block_table *blocks)
{
	for (const struct piece *piece; (piece = piece_queue_peek(&handoff->pushes));) {
		struct block_entry *entry = block_table_find(blocks, piece_key(piece));

		if (entry && entry->state != BLOCK_ABSENT && block_matches(entry, piece) &&
		    !handoff_is_done(handoff, piece))
			return entry->state == BLOCK_READY ? entry : NULL;
		piece_queue_pop(&handoff->pushes);
	}
	return NULL;
}

struct piece handoff_take_push(struct handoff *handoff)
{
	struct piece piece = *piece_queue_peek(&handoff->pushes);

	piece_queue_pop(&handoff->pushes);
	return piece;
}

void handoff_note(struct handoff *handoff, const struct piece *piece, struct block_entry *entry,
                  struct piece_range range)
{
	if (!handoff->records)
		return;

	uint32_t *record = &handoff->records[piece->record];
	uint32_t pages = pages_before(range.to) & ~pages_before(range.from) & ~*record;

	if (piece->offset == 0 && !(*record & COUNTED_INODE))
		handoff->kernel_bytes += KERNEL_INODE_BYTES;
	handoff->kernel_bytes += (uint64_t)__builtin_popcount(pages) * page_bytes();
	*record |= pages | COUNTED_INODE;
	if (!handoff_is_done(handoff, piece))
		return;
	block_note_handoff(entry, *record & COUNTED_AS_SHARER);
	*record &= ~COUNTED_AS_SHARER;
}

void handoff_note_miss(struct handoff *handoff, const struct piece *piece)
{
	if (!handoff_is_done(handoff, piece))
		return;
	if (handoff->refaults++ == 0)
		handoff->lowest_refault = handoff->highest_refault = piece->record;
	handoff->lowest_refault = MIN(handoff->lowest_refault, piece->record);
	handoff->highest_refault = MAX(handoff->highest_refault, piece->record);
}

/* The kernel drops its oldest pages first, and those were streamed in side by side. */
bool handoff_review(struct handoff *handoff, double misses_per_stream)
{
	uint64_t margin = (handoff->highest_refault - handoff->lowest_refault) / 3;
	uint64_t first = handoff->lowest_refault - MIN(margin, handoff->lowest_refault);
	uint64_t end = MIN(handoff->highest_refault + margin + 1, handoff->record_count);

	/* Hits go unseen, so the loss is unknown. Wait until half the stream is paid for. */
	if (handoff->refaults < LEAST_REFAULTS ||
	    (double)handoff->refaults * (double)handoff->record_count <
	            misses_per_stream / 2 * (double)(end - first))
		return false;

	for (uint64_t i = first; i < end; i++) {
		uint32_t pages = handoff->records[i] & pages_before(BLOCK_BYTES);

		handoff->records[i] &= ~pages;
		handoff->kernel_bytes -= (uint64_t)__builtin_popcount(pages) * page_bytes();
	}
	handoff->refaults = 0;
	return true;
}
