/*
 * Which waiting readers cannot wait for the arm of a hard disk to come by. A stream or a lap is
 * many times as efficient as a seek, but takes seconds or minutes to reach a given block.
 *
 * A job is the processes that share a parent, as a loader's workers do. It is in one of two states:
 *
 *   paced     Seeks keep up with it, so any wait would be lost time. Each miss is served at once,
 *             and streams and laps get the time that is left over.
 *   starved   It would wait anyway, so it waits for the arm. In slices, at its start and then every
 *             40 s, it is given about a batch by seeks.
 *
 * Waiting uses up a job's credit, and signs of slack earn it back. It is starved while it has none,
 * and it has none once it is known to take samples faster than seeks could bring them.
 */
#pragma once

#include "cache/access.h"
#include "cache/schedule/handoff.h"
#include "cache/schedule/storage_profile.h"

#define MAX_JOBS 32
#define MAX_JOB_WORKERS 32

struct job_worker {
	struct reading_job *job;
	uint32_t process;
	unsigned waiting_reads;
	uint64_t active_ns; /* when its last read began, or ceased to wait */
	uint64_t samples;
	uint64_t turn; /* its batch is needed before those of a higher turn */
	uint32_t node; /* and offset: of its last read */
	uint64_t offset;
};

struct reading_job {
	uint32_t parent;
	unsigned waiting_reads;
	uint64_t active_ns;
	uint64_t samples;
	bool outruns_seeks;
	bool has_reported;    /* the hook has told its trainer's pace, with this loader */
	uint64_t reported_ns; /* when the hook last spoke */
	struct stretch {
		uint64_t start_ns, wait_ns, samples;
	} stretch; /* of reads that follow a shuffle */
	uint64_t credit_ns;
	uint64_t overdrawn_ns; /* waited without credit, which is allowed for the length of a trial
	                        */

	uint64_t slice_due_ns;
	struct progress {
		uint64_t start_ns, samples;
		bool has_batch; /* a worker has leapt over the others' batches, to its next */
	} progress;             /* since the last slice's worth, or since this slice began */
	unsigned worker_count;
	struct job_worker workers[MAX_JOB_WORKERS];
};

/* Set the first four fields, and leave the rest zero. */
struct deadlines {
	const struct storage_profile *storage;
	const struct block_table *blocks;
	const struct handoff *handoff;
	uint64_t image_bytes;

	uint64_t deferred_ns; /* when a reader was last left to wait for the arm */
	unsigned job_count;
	struct reading_job jobs[MAX_JOBS];
};

#define NO_PLACE UINT64_MAX

struct noted_read {
	struct job_worker *worker; /* valid for as long as the read waits */
	bool begins_sample;
};

/* @position is the read's in a shuffle, or NO_PLACE. If it missed, deadlines_end_wait() follows. */
struct noted_read deadlines_note_read(struct deadlines *deadlines, const struct access *read,
                                      uint64_t position, uint64_t now_ns);
void deadlines_end_wait(struct job_worker *worker, uint64_t now_ns);

/*
 * The parent of a job's workers has spent @busy_ns on training with its latest @samples. With none,
 * it has turned to another loader or epoch, whose pace is unknown.
 */
void deadlines_note_steps(struct deadlines *deadlines, uint32_t parent, uint64_t samples,
                          uint64_t busy_ns, uint64_t now_ns);

/* Whether a waiting read of this worker should have a seek of its own. */
bool deadlines_is_urgent(const struct deadlines *deadlines, const struct job_worker *worker,
                         uint64_t now_ns);
void deadlines_note_deferral(struct deadlines *deadlines, uint64_t now_ns);
