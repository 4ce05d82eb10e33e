/*
 * Runs the predictors, and keeps the scheduler supplied with claims and with blocks to fill.
 *
 * One thread calls at a time. Only planner_exchange() touches the scheduler, and only it never
 * blocks on the index, so it alone belongs under the scheduler's lock:
 *
 *	planner_observe(...);
 *	while (planner_exchange(...))
 *		planner_prepare(...);
 */
#pragma once

#include "cache/budget.h"
#include "cache/predict/hint.h"
#include "cache/schedule/handoff.h"
#include "cache/schedule/scheduler.h"
#include "cache/warm.h"

struct planner;

/* @store is told what its disk cache should keep, and may be NULL. */
struct planner *planner_new(struct index *index, struct store *store, bool predict);

/* Its plans must have left the scheduler: see planner_withdraw(). */
void planner_free(struct planner *planner);
void planner_withdraw(struct planner *planner, struct scheduler *scheduler);

void planner_set_budget(struct planner *planner, const struct budget *budget);
void planner_observe(struct planner *planner, const struct access *accesses, size_t count);

/* Other accesses can wait to be observed in a batch. */
static inline bool planner_wants_at_once(const struct access *access, bool data_fit)
{
	return access->kind == ACCESS_READ && !access->predicted && (access->missed || !data_fit);
}

/* As hint_receive(). */
int planner_hint(struct planner *planner, void *payload, size_t length, size_t capacity,
                 uint32_t process);

/* Gives -EBUSY while an earlier request is being served. */
int planner_warm(struct planner *planner, const struct node *scope);
struct warm_progress planner_warm_progress(const struct planner *planner);

/* Gives up the plans of loaders whose process has ended. */
void planner_retire(struct planner *planner, bool (*has_ended)(uint32_t process));

/* True if there is more to prepare. */
bool planner_exchange(struct planner *planner, struct scheduler *scheduler,
                      struct handoff *handoff);
void planner_prepare(struct planner *planner);

/* One search runs at a time. After releasing it, call planner_observe(), if with no access. */
struct search *planner_take_search(struct planner *planner);

const char *planner_explain(struct planner *planner);
uint64_t planner_memory_bytes(struct planner *planner);
