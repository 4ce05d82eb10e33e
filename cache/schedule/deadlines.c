#include "cache/schedule/deadlines.h"

#include "base/clock.h"

/* A job that has not read for this long has paused. After a long pause it is judged anew. */
#define PAUSE_NS (2 * NS_PER_S)
#define FORGOTTEN_NS (600 * NS_PER_S)

/* A paced loader looks starved until a worker's queue is full, which can take about this long. */
#define TRIAL_NS (11 * NS_PER_S)
/* A stall this short is not worth a trial, nor this one a slice. */
#define SHORT_STALL_NS (8 * NS_PER_S)
#define NO_STALL_NS (3 * NS_PER_S / 2)
#define CREDIT_PER_REST 3
#define STRETCH_NS (10 * NS_PER_S)

/* Slices are under a minute apart. As the arm goes on, more of each is in memory already. */
#define SLICE_INTERVAL_NS (40 * NS_PER_S)
#define LONGEST_SLICE_NS (6 * NS_PER_S)
#define USUAL_BATCH 64
#define SLICE_MARGIN 2 /* for a list of labels, and the like */

static uint64_t seek_ns(const struct deadlines *deadlines)
{
	return storage_profile_seek_ns(deadlines->storage);
}

static uint64_t stream_ns(const struct deadlines *deadlines, uint64_t bytes)
{
	return (double)bytes / (double)deadlines->storage->bytes_per_s * NS_PER_S;
}

static uint64_t idle_ns(const struct reading_job *job, uint64_t now_ns)
{
	return job->waiting_reads ? 0 : now_ns - job->active_ns;
}

/* A script that reads its labels, or a `cat`, takes no share of the disk. */
static unsigned count_active_jobs(const struct deadlines *deadlines, uint64_t now_ns)
{
	unsigned count = 0;

	for (unsigned i = 0; i < deadlines->job_count; i++)
		count += idle_ns(&deadlines->jobs[i], now_ns) < SLICE_INTERVAL_NS &&
		         deadlines->jobs[i].samples >= USUAL_BATCH / 4;
	return MAX(count, 1);
}

/* How often a job gets a seek, if all take turns. */
static uint64_t seek_round_ns(const struct deadlines *deadlines, uint64_t now_ns)
{
	return seek_ns(deadlines) * count_active_jobs(deadlines, now_ns);
}

/* A seek as we time it includes our own delays, which several readers would overlap. */
static bool outruns_seeks(const struct deadlines *deadlines, uint64_t samples, uint64_t busy_ns,
                          uint64_t now_ns)
{
	return busy_ns / samples < seek_round_ns(deadlines, now_ns) / 5 * 4;
}

/*
 * How long a job may wait on seeks before it counts as starved. A starved job loses that time, and
 * a paced one that is misjudged loses a lap. So the trial grows with the lap.
 */
static uint64_t trial_ns(const struct deadlines *deadlines, const struct reading_job *job,
                         uint64_t now_ns)
{
	uint64_t lap_ns = stream_ns(deadlines, deadlines->image_bytes);
	uint64_t ample_ns = TRIAL_NS * MIN(count_active_jobs(deadlines, now_ns), 2) + lap_ns / 128;

	return job->has_reported ? ample_ns : MIN(lap_ns - MIN(lap_ns, SHORT_STALL_NS), ample_ns);
}

static void settle(struct reading_job *job, uint64_t now_ns)
{
	uint64_t wait_ns = job->waiting_reads ? now_ns - job->active_ns : 0;
	uint64_t covered_ns = MIN(wait_ns, job->credit_ns);

	job->credit_ns -= covered_ns;
	job->overdrawn_ns += wait_ns - covered_ns;
	job->stretch.wait_ns += wait_ns;
	job->active_ns = now_ns;
}

/* Slack proves nothing if it may have come from waiting for a worker or a rank that we held up. */
static void earn(const struct deadlines *deadlines, struct reading_job *job, uint64_t credit_ns,
                 uint64_t since_ns)
{
	if (deadlines->deferred_ns < since_ns)
		job->credit_ns = MIN(job->credit_ns + credit_ns, TRIAL_NS);
}

/* The batch size is unknown: allow the power of two that costs about a tenth of filling memory. */
static uint64_t batch_samples(const struct deadlines *deadlines, uint64_t now_ns)
{
	uint64_t image_bytes = deadlines->image_bytes, samples = USUAL_BATCH;
	uint64_t fill_ns =
		stream_ns(deadlines, MIN(image_bytes, deadlines->blocks->capacity_bytes));
	uint64_t round_ns = seek_round_ns(deadlines, now_ns);

	if (stream_ns(deadlines, image_bytes) < NO_STALL_NS)
		return 1;
	while (2 * samples * round_ns <= MIN(fill_ns / 10, LONGEST_SLICE_NS))
		samples *= 2;
	return samples;
}

/* If there is no room, it takes the place of the idlest, or shares it while that waits. */
static struct reading_job *get_job(struct deadlines *deadlines, uint32_t parent, uint64_t now_ns)
{
	struct reading_job *job = NULL;

	for (unsigned i = 0; i < deadlines->job_count; i++) {
		struct reading_job *other = &deadlines->jobs[i];

		if (other->parent == parent && idle_ns(other, now_ns) < FORGOTTEN_NS)
			return other;
		if (!job || idle_ns(other, now_ns) > idle_ns(job, now_ns))
			job = other;
	}
	if (!job || (deadlines->job_count < MAX_JOBS && idle_ns(job, now_ns) < FORGOTTEN_NS))
		job = &deadlines->jobs[deadlines->job_count++];
	if (!job->waiting_reads)
		*job = (struct reading_job){.parent = parent, .active_ns = now_ns};
	return job;
}

static uint64_t rest_ns(const struct job_worker *worker, uint64_t now_ns)
{
	return worker->waiting_reads ? 0 : now_ns - worker->active_ns;
}

/* As get_job(). */
static struct job_worker *get_worker(struct reading_job *job, uint32_t process, uint64_t now_ns)
{
	struct job_worker *worker = NULL;

	for (unsigned i = 0; i < job->worker_count; i++) {
		struct job_worker *other = &job->workers[i];

		if (other->process == process)
			return other;
		if (!worker || rest_ns(other, now_ns) > rest_ns(worker, now_ns))
			worker = other;
	}
	if (!worker ||
	    (job->worker_count < MAX_JOB_WORKERS && rest_ns(worker, now_ns) < SLICE_INTERVAL_NS))
		worker = &job->workers[job->worker_count++];
	if (!worker->waiting_reads)
		*worker = (struct job_worker){job, process, .active_ns = now_ns};
	return worker;
}

/* Whether the trainer needs its batch first, of the workers that have read within @recent_ns. */
static bool is_foremost(const struct job_worker *worker, uint64_t recent_ns, uint64_t now_ns)
{
	const struct reading_job *job = worker->job;

	for (const struct job_worker *other = job->workers;
	     other < job->workers + job->worker_count; other++)
		if (rest_ns(other, now_ns) < recent_ns &&
		    (other->turn == worker->turn ? other->process < worker->process
		                                 : other->turn < worker->turn))
			return false;
	return true;
}

/* A worker rests when its queue is full. A shorter gap is one that the others' seeks could fill. */
static void note_rest(const struct deadlines *deadlines, struct job_worker *worker, uint64_t now_ns)
{
	struct reading_job *job = worker->job;
	uint64_t gap_ns = rest_ns(worker, now_ns), round_ns = 2 * seek_ns(deadlines);

	for (unsigned i = 0; gap_ns > round_ns && i < job->worker_count; i++)
		round_ns += rest_ns(&job->workers[i], now_ns) <= gap_ns ? seek_ns(deadlines) : 0;
	if (gap_ns > round_ns)
		earn(deadlines, job, CREDIT_PER_REST * (gap_ns - round_ns), worker->active_ns);
}

/*
 * Without the hook, the pace shows in a stretch of the shuffle with little waiting, and a high one
 * in any stretch. Workers run ahead of the trainer to fill their queues, hence the factor.
 */
static void measure_pace(const struct deadlines *deadlines, struct reading_job *job,
                         uint64_t position, uint64_t now_ns)
{
	struct stretch *stretch = &job->stretch;
	uint64_t length_ns = now_ns - stretch->start_ns;

	if (position == NO_PLACE || job->reported_ns)
		return;
	if (stretch->samples++ && length_ns < STRETCH_NS)
		return;
	if (stretch->samples > 1 && length_ns < 2 * STRETCH_NS) {
		if (stretch->wait_ns < length_ns / 4)
			job->outruns_seeks =
				outruns_seeks(deadlines, stretch->samples, length_ns, now_ns);
		else
			job->outruns_seeks |=
				outruns_seeks(deadlines, stretch->samples, 2 * length_ns, now_ns);
	}
	*stretch = (struct stretch){.start_ns = now_ns, .samples = 1};
}

static void schedule_slice(struct reading_job *job, uint64_t due_ns, uint64_t now_ns)
{
	job->slice_due_ns = due_ns;
	job->progress = (struct progress){.start_ns = now_ns};
}

/* With no plan, the workers take turns by batches. A DataLoader's first has the lowest pid. */
static void note_progress(const struct deadlines *deadlines, struct job_worker *worker,
                          uint64_t position, bool begins_sample, uint64_t now_ns)
{
	struct reading_job *job = worker->job;
	struct progress *progress = &job->progress;
	uint64_t batch = batch_samples(deadlines, now_ns);
	bool shows_batches = position != NO_PLACE && job->worker_count > 1 && job->slice_due_ns;
	/* What the kernel holds is read without our seeing it. */
	double seen = 1 - (double)deadlines->handoff->kernel_bytes / (double)deadlines->image_bytes;

	if (now_ns >= job->slice_due_ns && progress->start_ns < job->slice_due_ns)
		schedule_slice(job, job->slice_due_ns, now_ns);
	if (begins_sample) {
		progress->has_batch |= shows_batches && position > worker->turn + 1;
		worker->turn = position == NO_PLACE ? (worker->samples - 1) / batch : position;
	}
	if (!is_foremost(worker, 4 * seek_ns(deadlines), now_ns))
		return;
	if (shows_batches && !progress->has_batch)
		batch *= 4;

	/* Ranks wait for each other, so all jobs have their slices at the same times. */
	if ((double)progress->samples++ >= seen * (double)batch + SLICE_MARGIN)
		schedule_slice(job, ROUND_UP(now_ns + SLICE_INTERVAL_NS / 4, SLICE_INTERVAL_NS),
		               now_ns);
}

struct noted_read deadlines_note_read(struct deadlines *deadlines, const struct access *read,
                                      uint64_t position, uint64_t now_ns)
{
	struct reading_job *job = get_job(deadlines, read->parent, now_ns);
	struct job_worker *worker = get_worker(job, read->process, now_ns);
	bool begins_sample =
		read->node != worker->node ||
		read->offset - worker->offset + WHOLE_FILE_BYTES > 2 * WHOLE_FILE_BYTES;

	if (idle_ns(job, now_ns) > PAUSE_NS) {
		schedule_slice(job, 0, now_ns);
		job->stretch.samples = 0;
	}
	settle(job, now_ns);
	note_rest(deadlines, worker, now_ns);
	worker->active_ns = now_ns;
	worker->node = read->node;
	worker->offset = read->offset;
	worker->samples += begins_sample;
	job->samples += begins_sample;
	if (begins_sample)
		measure_pace(deadlines, job, position, now_ns);
	if (deadlines->storage->seek_bound && (begins_sample || read->missed))
		note_progress(deadlines, worker, position, begins_sample, now_ns);
	worker->waiting_reads += read->missed;
	job->waiting_reads += read->missed;
	return (struct noted_read){worker, begins_sample};
}

void deadlines_end_wait(struct job_worker *worker, uint64_t now_ns)
{
	assert(worker->waiting_reads > 0 && worker->job->waiting_reads > 0);
	settle(worker->job, now_ns);
	worker->active_ns = now_ns;
	worker->waiting_reads--;
	worker->job->waiting_reads--;
}

/* A trainer that is busy nine tenths of the time earns what its workers' waiting costs. */
void deadlines_note_steps(struct deadlines *deadlines, uint32_t parent, uint64_t samples,
                          uint64_t busy_ns, uint64_t now_ns)
{
	struct reading_job *job = get_job(deadlines, parent, now_ns);

	job->has_reported = samples;
	job->outruns_seeks = samples && outruns_seeks(deadlines, samples, busy_ns, now_ns);
	if (!samples)
		schedule_slice(job, 0, now_ns);
	earn(deadlines, job, MIN(busy_ns, TRIAL_NS) / 9 * 10, job->reported_ns);
	job->reported_ns = now_ns;
}

bool deadlines_is_urgent(const struct deadlines *deadlines, const struct job_worker *worker,
                         uint64_t now_ns)
{
	const struct reading_job *job = worker->job;
	uint64_t trial = trial_ns(deadlines, job, now_ns);

	if (now_ns >= job->slice_due_ns)
		return is_foremost(worker, seek_ns(deadlines), now_ns);
	return !job->outruns_seeks &&
	       now_ns - job->active_ns < job->credit_ns + trial - MIN(job->overdrawn_ns, trial);
}

void deadlines_note_deferral(struct deadlines *deadlines, uint64_t now_ns)
{
	deadlines->deferred_ns = now_ns;
}
