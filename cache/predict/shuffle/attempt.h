/*
 * The search for the order of one epoch of some blind readers, as a series of short tasks. While a
 * task is out, only the calls marked "at any time" may be made.
 */
#pragma once

#include "cache/predict/shuffle/candidate.h"
#include "cache/predict/shuffle/context.h"
#include "cache/predict/shuffle/guesser.h"
#include "cache/predict/shuffle/task.h"

struct attempt;

enum effort {
	EFFORT_GUESS,  /* listing the files, and the seeds that need only a few reads */
	EFFORT_LIKELY, /* the sieve for the usual batch sizes */
	EFFORT_ALL,
	EFFORT_COUNT,
};

/* @loaders are those that the readers' parent has run before. It copies @readers. */
struct attempt *attempt_new(struct shuffle_context *context, struct list *loaders,
                            const reader_array *readers);
void attempt_free(struct attempt *attempt);

/* False once its readers are not @readers, or have begun new records. Then it can only be freed. */
bool attempt_is_for(const struct attempt *attempt, const reader_array *readers);

/* Begins the most promising task within @effort, or gives NULL. */
struct search *attempt_work(struct attempt *attempt, struct task *task, enum effort effort);

/* Takes in the released task. Gives the epoch if it is solved, and then does no more. */
const struct lineage *attempt_collect(struct attempt *attempt, const struct task *task);

/* Its candidates by number, as in a finding; NULL after the last. */
const struct dataset *attempt_dataset(const struct attempt *attempt, unsigned number);

/* Whether it has seen as many reads as the sieve needs. */
bool attempt_is_substantial(const struct attempt *attempt);

/* At any time: whether it has sieved for the usual batch sizes in vain, or for all. */
bool attempt_has_failed(const struct attempt *attempt);
bool attempt_is_exhausted(const struct attempt *attempt);

/* At any time: notes an open, and says whether it is the first of another epoch. */
bool attempt_sees_new_epoch(struct attempt *attempt, uint32_t node);

/* At any time. */
uint64_t attempt_bytes(const struct attempt *attempt);
