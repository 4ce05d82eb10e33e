/*
 * The one background fill: it streams pieces, in the order of the disk, into memory and into the
 * disk cache. The planner finds the pieces (predict/fill_planner.h), and this queues them.
 *
 * The disk cache keeps whatever is fetched. So while memory is being filled, one fetch serves both
 * tiers. Once memory is full, or wanted by a plan, the fill goes on as a copy to disk.
 */
#pragma once

#include "cache/schedule/fetch.h"
#include "cache/schedule/handoff.h"

struct fill_request {
	unsigned tiers;
	bool is_warm;   /* the user asked for it, so it displaces other data and never pauses */
	bool is_refill; /* the whole image has been loaded before */
};

struct fill_progress {
	bool is_running; /* until a feed finds that all its fetches have ended */
	unsigned tiers;  /* still being filled */
	int status;      /* an error of the storage; else -ENOSPC if memory was full; else 0 */
	int disk_status; /* why the disk cache took no more */
	uint64_t done_bytes, memory_bytes; /* of files: dealt with, and of those in memory */
};

/* Set the pointers, and leave the rest zero. */
struct fill {
	struct block_table *blocks;
	struct handoff *handoff;

	struct fill_progress progress;
	unsigned number; /* tells its fetches from those of one that it has replaced */
	bool is_warm;
	bool has_more; /* pieces are still to be queued */
	struct piece_queue queue;
	uint64_t queued_bytes; /* what loading them would take */
	unsigned flights;
};

void fill_start(struct fill *fill, struct fill_request request);

/* Fills @tiers no further. */
void fill_stop(struct fill *fill, unsigned tiers);

void fill_feed(struct fill *fill, const struct piece *pieces, size_t count, bool has_more);

/* Whether it has more to come, and less than @enough_bytes queued. */
bool fill_wants_pieces(const struct fill *fill, uint64_t enough_bytes);

/* Whether only a last feed is missing. */
bool fill_is_drained(const struct fill *fill);

/* Adds the next pieces to an empty fetch, passing over those that no tier lacks. */
void fill_take(struct fill *fill, struct fetch *fetch);
void fill_note_fetch(struct fill *fill, const struct fetch *fetch,
                     const struct fetch_result *result);

/* What the queue has charged to the block table. */
uint64_t fill_charged_bytes(const struct fill *fill);
