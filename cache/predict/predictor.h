/*
 * A predictor watches accesses and, when it sees what comes next, offers an order. The scheduler
 * follows each order, checks it against the reads, and drops it when it goes wrong or ends. A new
 * predictor is a file beside this one, and an entry in predictors.h and predictors.c.
 *
 * One thread at a time calls the predictors and their orders. They may wait for the index. They
 * have no other I/O, no threads and no clock, so that a trace replays to the same result.
 */
#pragma once

#include "base/list.h"
#include "cache/access.h"
#include "image/index.h"

#define SPAN_WHOLE_FILE UINT64_MAX
#define MAX_SPANS 8

struct span {
	uint32_t node;
	uint64_t offset;
	uint64_t length; /* cut at the file's end */
};

/* The samples that one loader will read. A predictor embeds it in a struct of its own. */
struct order {
	struct list link; /* among those offered */
	const char *predictor;
	uint64_t identity; /* a new order replaces the one with its predictor and identity */
	uint32_t owner;    /* the process that runs the loader */
	uint64_t start;    /* the first position that may be unread */
	uint32_t spread;   /* how many positions apart the loader's workers may be */
	bool sequential;   /* it follows the disk, so a short window serves */
	bool is_certain;   /* it need not prove itself before much is fetched for it */

	/*
	 * Fills in what is read at @position, and returns the number of spans: -ENOENT past the
	 * end, -EAGAIN if that is not known yet. Positions mostly rise, but can step back.
	 */
	int (*sample)(struct order *order, uint64_t position, struct span spans[MAX_SPANS]);
	/* Called before the predictor's own free(). @was_wrong: the reads went elsewhere. */
	void (*free)(struct order *order, bool was_wrong);
};

/* Slow work that a predictor hands out, to be run at low priority while readers are waiting. */
struct search {
	/* Does some 10 ms of it. Several threads may call at once. False when none is left. */
	bool (*step)(struct search *search);
	/* Called on the predictors' thread once no step is running, finished or not. */
	void (*release)(struct search *search);
};

struct predictor {
	/* Appends any new order to @offers. */
	void (*observe)(struct predictor *predictor, const struct access *access,
	                struct list *offers);
	void (*free)(struct predictor *predictor);

	/* The rest are optional. */

	/* For orders that come from a hint or a search. Called until it gives NULL. */
	struct order *(*take_order)(struct predictor *predictor);
	/* Called only while no search is running. */
	struct search *(*take_search)(struct predictor *predictor);
	/* One sentence for `stats` on why there is no order and what to try, or NULL. */
	const char *(*explain)(struct predictor *predictor);
	/* What the predictor and its orders hold, which counts against the budget. */
	uint64_t (*memory_bytes)(struct predictor *predictor);
};
