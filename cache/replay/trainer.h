/*
 * A simulated training job. Each rank has a DataLoader, whose workers keep two batches each in
 * hand. A step begins once every rank has its batch, as it does under DistributedDataParallel.
 */
#pragma once

#include "cache/replay/replay.h"

struct trainer_options {
	uint32_t process;      /* of the first rank */
	uint32_t first_worker; /* the first of the numbers that workers are given */
	uint32_t ranks;        /* times the workers, at most REPLAY_READERS */
	uint32_t workers;      /* of each rank; at least 1 */
	uint32_t batch_size;
	uint64_t step_ns;
	uint64_t decode_ns; /* what a worker spends on a sample once it has read it */
	bool is_hooked;     /* it tells its order and its pace, as under `stridefs run` */
};

struct trainer_result {
	uint64_t elapsed_ns;
	uint64_t busy_ns;         /* in its steps */
	uint64_t longest_wait_ns; /* of a rank for a batch */
};

struct trainer;

/* NULL if out of memory. */
struct trainer *trainer_new(struct replay *replay, struct index *index,
                            const struct trainer_options *options);
void trainer_free(struct trainer *trainer);
DEFINE_AUTO(trainer, trainer_free);

/*
 * Deals @nodes out to the ranks and trains on them, with new workers. @guess may be NULL. It is as
 * long, and is what the hook expects of the next epoch: rightly, if that is given the same pointer.
 */
int trainer_run_epoch(struct trainer *trainer, const uint32_t *nodes, const uint32_t *guess,
                      size_t count, struct trainer_result *result);
