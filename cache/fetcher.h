/* Carries out the scheduler's fetches on a real store. */
#pragma once

#include "cache/buffers.h"
#include "cache/schedule/scheduler.h"
#include "image/image.h"

/* Set the pointers, and leave the rest zero. */
struct fetcher {
	struct image *image;
	struct scheduler *scheduler;
	struct buffers buffers;
};

/* As a scheduler host's submit(). The fetch ends on one of the store's threads. */
int fetcher_submit(struct fetcher *fetcher, const struct fetch *fetch, bool data_fit);
