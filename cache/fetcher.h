/* Carries out the scheduler's fetches on a real store, and on its scratch file. */
#pragma once

#include "cache/buffers.h"
#include "cache/schedule/scheduler.h"
#include "image/image.h"

/* Set the first two pointers, and leave the rest zero. */
struct fetcher {
	struct image *image;
	struct scheduler *scheduler;
	struct buffers buffers;

	struct scratch_file *scratch;
	struct workers *scratch_workers;
	bool has_tried_scratch;
	atomic_bool scratch_has_failed;
};

/* No fetch may be in flight. */
void fetcher_destroy(struct fetcher *fetcher);

/* Gives the scheduler a scratch file, once its laps cover more than the disk cache could hold. */
void fetcher_review_scratch(struct fetcher *fetcher);

/* As a scheduler host's submit(). The fetch ends on another thread. */
int fetcher_submit(struct fetcher *fetcher, const struct fetch *fetch, bool data_fit);
