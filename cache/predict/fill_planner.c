#include "cache/predict/fill_planner.h"

#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"

#define BATCH_PIECES 256
#define BATCH_STEPS 4096
/* Beyond memory, the predictors that need only a few reads a worker get their chance first. */
#define EPOCH_SIGNS_BEYOND_MEMORY 8
#define MAX_BACKOFF_NS (512 * NS_PER_S)

void fill_planner_destroy(struct fill_planner *planner)
{
	fill_walk_end(&planner->walk);
}

static void start_fill(struct fill_planner *planner, const struct node *scope,
                       struct fill_request request, unsigned rest_tiers)
{
	if (!scheduler_start_fill(planner->scheduler, request))
		return;
	planner->request = request;
	planner->progress = (struct fill_progress){.is_running = true, .tiers = request.tiers};
	planner->walk_status = fill_walk_start(&planner->walk, planner->index, planner->store,
	                                       scope, request.tiers, rest_tiers);
	planner->needs_index |= !planner->walk.is_listed;
	planner->wants_pieces = true;
}

void fill_planner_note_epoch(struct fill_planner *planner)
{
	planner->needs_index = true;
	planner->copy_is_pending = planner->store && !planner->has_copied;
}

void fill_planner_observe(struct fill_planner *planner, const struct access *access, bool data_fit,
                          bool may_fill)
{
	bool is_busy = planner->progress.tiers & TIER_MEMORY ||
	               (planner->progress.is_running && planner->request.is_warm);
	struct node scope;

	if (is_busy || !epoch_detect(&planner->detector, planner->index, access, &scope))
		return;
	planner->scope = scope;
	planner->needs_index = true;
	if (!data_fit && ++planner->epoch_signs < EPOCH_SIGNS_BEYOND_MEMORY)
		return;
	fill_planner_note_epoch(planner);

	unsigned disk = planner->copy_is_pending ? TIER_DISK : 0;
	struct fill_request request = {TIER_MEMORY | disk, .is_refill = planner->has_filled_all};

	/* A random read of an array that does not fit should cost its own blocks and no more. */
	if (data_fit || (may_fill && S_ISDIR(scope.mode)))
		start_fill(planner, &scope, request, data_fit ? request.tiers : disk);
}

static void start_what_is_due(struct fill_planner *planner, uint64_t now_ns)
{
	pthread_mutex_lock(&planner->lock);
	struct warm_request warm = planner->warm;

	planner->warm.is_pending = false;
	pthread_mutex_unlock(&planner->lock);

	unsigned disk = planner->store ? TIER_DISK : 0;

	if (warm.is_pending)
		start_fill(planner, &warm.scope,
		           (struct fill_request){TIER_MEMORY | disk, .is_warm = true}, 0);
	else if (planner->copy_is_pending && !planner->progress.is_running &&
	         now_ns >= planner->retry_ns)
		start_fill(planner, &planner->scope, (struct fill_request){.tiers = disk}, disk);
}

/* Why the fill has not brought everything, or 0. */
static int fill_status(const struct fill_planner *planner)
{
	bool walk_failed = planner->walk_status < 0 && planner->walk_status != -ENOENT;

	return walk_failed ? planner->walk_status : planner->progress.status;
}

static void judge_fill(struct fill_planner *planner, uint64_t now_ns)
{
	int status = fill_status(planner), disk_status = planner->progress.disk_status;
	int failure = status && status != -ENOSPC ? status : disk_status;
	bool was_whole = planner->walk.covers_all && planner->walk_status == -ENOENT;

	planner->has_filled_all |= was_whole && planner->request.tiers & TIER_MEMORY && !status;
	if (planner->request.tiers & TIER_DISK &&
	    (disk_status == -ENOSPC || (was_whole && !failure))) {
		planner->has_copied = true;
		planner->copy_is_pending = false;
	} else if (planner->copy_is_pending && failure && failure != -ECANCELED) {
		log_warning("the disk cache will go on filling later: %s", strerror(-failure));
		if (planner->progress.done_bytes > planner->furthest_bytes)
			planner->backoff_ns = 0;
		planner->furthest_bytes =
			MAX(planner->furthest_bytes, planner->progress.done_bytes);
		planner->backoff_ns = CLAMP(2 * planner->backoff_ns, NS_PER_S, MAX_BACKOFF_NS);
		planner->retry_ns = now_ns + planner->backoff_ns;
	}
}

static void publish(struct fill_planner *planner)
{
	const struct fill_progress *progress = &planner->progress;
	uint64_t total_bytes = planner->walk.total_bytes;
	/* What is in flight is not told apart, so one byte stands for it. */
	uint64_t left_bytes = MAX(total_bytes - MIN(progress->done_bytes, total_bytes), 1);
	uint64_t disk_bytes = progress->tiers & TIER_DISK ? left_bytes : 0;

	AUTO_LOCK(&planner->lock);
	if (planner->request.is_warm) {
		planner->warm.is_running = progress->is_running;
		planner->warm_progress = (struct warm_progress){
			.total_bytes = total_bytes,
			.done_bytes = progress->memory_bytes,
			.disk_cache_pending_bytes = disk_bytes,
			.status = fill_status(planner),
			.disk_cache_status = progress->disk_status,
		};
	}
	planner->copy_pending_bytes = planner->copy_is_pending ? left_bytes : disk_bytes;
}

bool fill_planner_feed(struct fill_planner *planner, uint64_t now_ns)
{
	struct piece pieces[BATCH_PIECES];
	size_t count = 0;

	start_what_is_due(planner, now_ns);
	if (!planner->progress.is_running)
		return false;
	for (int step = 0; planner->wants_pieces && planner->walk_status >= 0 &&
	                   step < BATCH_STEPS && count < BATCH_PIECES;
	     step++) {
		planner->walk_status = fill_walk_step(&planner->walk, &pieces[count]);
		count += planner->walk_status > 0;
	}
	planner->wants_pieces = scheduler_feed_fill(planner->scheduler, pieces, count,
	                                            planner->walk_status >= 0, &planner->progress);
	if (!planner->progress.is_running)
		judge_fill(planner, now_ns);
	publish(planner);
	if (!planner->progress.is_running)
		fill_walk_end(&planner->walk);
	return planner->wants_pieces;
}

void fill_planner_review(struct fill_planner *planner, bool (*has_ended)(uint32_t process))
{
	AUTO_LOCK(&planner->lock);
	if (!planner->warm.process || planner->warm.is_pending || !has_ended(planner->warm.process))
		return;
	planner->warm.process = 0;

	/* A fill of no tier takes its place. */
	if (planner->warm.is_running) {
		scheduler_start_fill(planner->scheduler, (struct fill_request){0});
		planner->walk_status = -ECANCELED;
	}
}

uint64_t fill_planner_memory_bytes(const struct fill_planner *planner)
{
	return planner->walk.files.capacity * sizeof(struct placed_file);
}

int fill_planner_warm(struct fill_planner *planner, const struct node *scope, uint32_t process)
{
	AUTO_LOCK(&planner->lock);
	if (planner->warm.is_running || (planner->warm.process && planner->warm.process != process))
		return -EBUSY;
	planner->warm = (struct warm_request){*scope, process, true, true};
	planner->warm_progress = (struct warm_progress){0};
	return 0;
}

struct warm_progress fill_planner_warm_progress(struct fill_planner *planner)
{
	AUTO_LOCK(&planner->lock);
	struct warm_progress progress = planner->warm_progress;

	progress.finished =
		!planner->warm.is_running && !scheduler_status(planner->scheduler).has_pushes;
	return progress;
}

uint64_t fill_planner_copy_pending_bytes(struct fill_planner *planner)
{
	AUTO_LOCK(&planner->lock);
	return planner->copy_pending_bytes;
}
