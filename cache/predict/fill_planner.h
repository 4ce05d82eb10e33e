/*
 * Decides when the fill (schedule/fill.h) runs and over what, and keeps it supplied with pieces.
 *
 * Memory is filled when reads look like an epoch, or for `warm`. Once there is an epoch, the disk
 * cache is to get a copy of the image: that is taken up again after a failure or a `warm`, until it
 * is complete or out of room.
 */
#pragma once

#include <pthread.h>

#include "cache/predict/epoch_detector.h"
#include "cache/predict/fill_walk.h"
#include "cache/schedule/scheduler.h"

/* Set the pointers, and leave the rest zero. */
struct fill_planner {
	struct index *index;
	struct store *store; /* NULL without a disk cache */
	struct scheduler *scheduler;

	struct epoch_detector detector;
	unsigned epoch_signs;
	struct node scope; /* of the latest; at first the root, which is node 0 */
	bool needs_index;  /* all of it is about to be used */
	bool copy_is_pending, has_copied, has_filled_all;
	uint64_t retry_ns, backoff_ns, furthest_bytes; /* of the copies that failed */

	struct fill_request request;
	struct fill_progress progress;
	struct fill_walk walk;
	int walk_status;
	bool wants_pieces;

	/* Never held across I/O, so that `warm` and `stats` answer while the index stalls. */
	pthread_mutex_t lock;
	struct warm_request {
		struct node scope;
		uint32_t process; /* until it ends, the result is kept for it */
		bool is_pending, is_running;
	} warm;
	struct warm_progress warm_progress;
	uint64_t copy_pending_bytes;
};

void fill_planner_destroy(struct fill_planner *planner);

/* @may_fill: memory has room that no plan will want. */
void fill_planner_observe(struct fill_planner *planner, const struct access *access, bool data_fit,
                          bool may_fill);

/* A predictor has found the order of an epoch. */
void fill_planner_note_epoch(struct fill_planner *planner);

/* Feeds one batch, and returns whether more is wanted. May block on the index. */
bool fill_planner_feed(struct fill_planner *planner, uint64_t now_ns);

/* Ends a `warm` whose process has ended. */
void fill_planner_review(struct fill_planner *planner, bool (*has_ended)(uint32_t process));
uint64_t fill_planner_memory_bytes(const struct fill_planner *planner);

/* Any thread may call these. */

/* It begins with the next feed. Gives -EBUSY while an earlier request is being served. */
int fill_planner_warm(struct fill_planner *planner, const struct node *scope, uint32_t process);
struct warm_progress fill_planner_warm_progress(struct fill_planner *planner);
uint64_t fill_planner_copy_pending_bytes(struct fill_planner *planner);
