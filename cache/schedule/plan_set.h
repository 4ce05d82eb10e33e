/*
 * All the plans of a mount: how they share the cache, and how far each may look ahead.
 *
 * A plan that follows the disk, and any plan on storage that does not mind distance, keeps a
 * window ahead of its readers. A scattered plan on seek-bound storage is served in laps: the arm
 * circles the image, and the horizon advances with it.
 */
#pragma once

#include "cache/schedule/plan.h"
#include "cache/schedule/storage_profile.h"
#include "cache/stats.h"

/* Under an IterableDataset each worker of each rank has one. */
#define MAX_PLANS 256

/* A loader that ended its last epoch early, as `limit_train_batches` does. */
struct short_epoch {
	uint32_t owner;
	uint64_t end;
};

struct plan_set {
	struct block_table *blocks;
	const struct storage_profile *storage;
	struct list plans;
	uint64_t reads;   /* of pieces */
	uint64_t samples; /* begun; any read that no plan expected counts as one */
	uint64_t balanced_at;
	struct elevator windows;
	struct elevator laps;
	unsigned lapping_plans;
	unsigned epoch_plans;                       /* active, and spanning an epoch */
	struct short_epoch short_epochs[MAX_PLANS]; /* by owner, modulo their number */
	struct loader_stats ended[8];               /* the latest first */
	uint64_t wrong_plans;
};

#define FOR_EACH_PLAN(variable, set)                                                              \
	for (struct plan * (variable) = CONTAINER_OF((set)->plans.next, struct plan, share.link); \
	     &(variable)->share.link != &(set)->plans;                                            \
	     (variable) = CONTAINER_OF((variable)->share.link.next, struct plan, share.link))

void plan_set_init(struct plan_set *plans, struct block_table *blocks,
                   const struct storage_profile *storage);
void plan_set_destroy(struct plan_set *plans);

/* The caller keeps the plan, and removes it when it has an outcome or earlier. */
void plan_set_add(struct plan_set *plans, struct plan *plan);
void plan_set_remove(struct plan_set *plans, struct plan *plan);

bool plan_set_is_lapping(const struct plan_set *plans, const struct plan *plan);

/* Its loader is reading or waiting, and so has not paused. */
void plan_set_note_activity(struct plan_set *plans, struct plan *plan);

/* Shares out the cache anew, and takes back what no longer fits. */
void plan_set_balance(struct plan_set *plans);

/* How many more claims the plan should be given now. With @urgent, only if it is running short. */
uint64_t plan_set_claims_wanted(const struct plan_set *plans, const struct plan *plan, bool urgent);
/* Whether any plan is running short of claims, or has an outcome. */
bool plan_set_needs_planner(const struct plan_set *plans);

/*
 * Notes a read of a held entry, and consumes @claim unless it is NULL. The read @resumes if it may
 * belong to the same sample as the last.
 */
void plan_set_note_read(struct plan_set *plans, struct claim *claim, bool resumes);

void plan_set_slide_windows(struct plan_set *plans);

/* The part of the image that the laps cover. It is empty if there are none. */
void plan_set_find_lap(const struct plan_set *plans, uint64_t *low_offset, uint64_t *high_offset);

enum room {
	ROOM_NONE,
	ROOM_IN_MEMORY,
	ROOM_IN_SCRATCH,
};

/* Where @bytes that begin with @entry fit, if need be at the cost of paused or greedy plans. */
enum room plan_set_find_room(struct plan_set *plans, const struct block_entry *entry,
                             uint64_t bytes, bool may_spill);

/* What is held for the loaders that are reading. */
uint64_t plan_set_ahead_bytes(const struct plan_set *plans);

/* Fills in at most MAX_REPORTED_LOADERS, and returns their number. */
uint32_t plan_set_describe(const struct plan_set *plans, struct loader_stats *loaders);
