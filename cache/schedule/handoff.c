#include "cache/schedule/handoff.h"

#include <stdlib.h>
#include <string.h>

#include "cache/budget.h"

/* A record's state is a bit for each of its pages that the kernel has, and these. */
#define COUNTED_AS_SHARER (UINT32_C(1) << 16)
#define COUNTED_INODE (UINT32_C(1) << 17)
#define LEAST_RELAPSES 8
static_assert(BLOCK_BYTES / PAGE_BYTES == 16, "the pages' bits end below the flags");

int handoff_init(struct handoff *handoff, uint64_t record_count)
{
	*handoff = (struct handoff){.record_count = record_count};
	handoff->records = calloc(record_count + 1, sizeof(*handoff->records));
	return handoff->records ? 0 : -ENOMEM;
}

void handoff_stop(struct handoff *handoff)
{
	free(handoff->records);
	free(handoff->offers.items);
	*handoff = (struct handoff){0};
}

static uint32_t pages_before(uint32_t bytes)
{
	return (UINT32_C(1) << DIVIDE_UP(bytes, PAGE_BYTES)) - 1;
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
	if (!(handoff->records[piece->record] & COUNTED_AS_SHARER))
		entry->sharers++;
	handoff->records[piece->record] |= COUNTED_AS_SHARER;
	entry->spent = false;

	/* Without the offer, the kernel takes the piece when it is first read. */
	array_push(&handoff->offers, *piece);
}

static void forget_taken_offers(struct handoff *handoff)
{
	size_t left = handoff->offers.count - handoff->next_offer;

	if (handoff->next_offer <= left)
		return;
	memmove(handoff->offers.items, handoff->offers.items + handoff->next_offer,
	        left * sizeof(struct piece));
	handoff->offers.count = left;
	handoff->next_offer = 0;
}

struct block_entry *handoff_take_offer(struct handoff *handoff, struct block_table *blocks,
                                       struct piece *piece)
{
	forget_taken_offers(handoff);
	for (; handoff->next_offer < handoff->offers.count; handoff->next_offer++) {
		*piece = handoff->offers.items[handoff->next_offer];

		struct block_entry *entry = block_table_find(blocks, piece_key(piece));

		if (!entry || handoff_is_done(handoff, piece))
			continue;
		if (entry->state == ENTRY_READY && entry_holds(entry, piece)) {
			handoff->next_offer++;
			entry->holds++;
			block_table_settle(blocks, entry);
			return entry;
		}
		if (entry->state == ENTRY_LOADING || block_table_is_queued(entry))
			break;
	}
	return NULL;
}

void handoff_note(struct handoff *handoff, const struct piece *piece, struct block_entry *entry,
                  uint32_t from, uint32_t to)
{
	if (!handoff->records)
		return;

	uint32_t *record = &handoff->records[piece->record];
	uint32_t pages = pages_before(to) & ~pages_before(from) & ~*record;

	if (piece->offset == 0 && !(*record & COUNTED_INODE))
		handoff->kernel_bytes += KERNEL_INODE_BYTES;
	handoff->kernel_bytes += (uint64_t)__builtin_popcount(pages) * PAGE_BYTES;
	*record |= pages | COUNTED_INODE;
	if (!handoff_is_done(handoff, piece))
		return;
	if (*record & COUNTED_AS_SHARER && entry->sharers)
		entry->sharers--;
	*record &= ~COUNTED_AS_SHARER;
	entry->spent = entry->sharers == 0;
}

void handoff_note_miss(struct handoff *handoff, const struct piece *piece)
{
	if (!handoff_is_done(handoff, piece))
		return;
	if (handoff->relapses++ == 0)
		handoff->lowest_relapse = handoff->highest_relapse = piece->record;
	handoff->lowest_relapse = MIN(handoff->lowest_relapse, piece->record);
	handoff->highest_relapse = MAX(handoff->highest_relapse, piece->record);
}

/* The kernel drops its oldest pages first, and those were streamed in side by side. */
bool handoff_review(struct handoff *handoff, double misses_per_stream)
{
	uint64_t margin = (handoff->highest_relapse - handoff->lowest_relapse) / 3;
	uint64_t first = handoff->lowest_relapse - MIN(margin, handoff->lowest_relapse);
	uint64_t end = MIN(handoff->highest_relapse + margin + 1, handoff->record_count);

	/* Hits go unseen, so the loss is unknown. Wait until half the stream is paid for. */
	if (handoff->relapses < LEAST_RELAPSES ||
	    (double)handoff->relapses * (double)handoff->record_count <
	            misses_per_stream / 2 * (double)(end - first))
		return false;

	for (uint64_t i = first; i < end; i++) {
		uint32_t pages = handoff->records[i] & pages_before(BLOCK_BYTES);

		handoff->records[i] &= ~pages;
		handoff->kernel_bytes -= (uint64_t)__builtin_popcount(pages) * PAGE_BYTES;
	}
	handoff->relapses = 0;
	return true;
}
