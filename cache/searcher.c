#include "cache/searcher.h"

#include <sys/resource.h>

#include "base/clock.h"
#include "base/thread.h"

static uint64_t search_step(void *context)
{
	struct searcher *searcher = context;

	pthread_mutex_lock(&searcher->lock);
	struct search *search =
		searcher->may_run && !searcher->is_exhausted ? searcher->search : NULL;

	searcher->running_steps += search != NULL;
	pthread_mutex_unlock(&searcher->lock);
	if (!search)
		return NEVER_NS;

	setpriority(PRIO_PROCESS, 0, 19); /* on Linux, of this thread alone */
	bool has_more = search->step(search);

	pthread_mutex_lock(&searcher->lock);
	searcher->is_exhausted |= !has_more;
	if (--searcher->running_steps == 0 && searcher->is_exhausted)
		background_wake(searcher->planner, 0);
	pthread_mutex_unlock(&searcher->lock);
	return 0;
}

/* On quick storage, to take the last free processor would slow each read by a tenth. */
static void start_threads(struct searcher *searcher, enum search_pace pace)
{
	int processors = thread_processors();
	int wanted = CLAMP(processors / 2, MIN(processors, pace == SEARCH_HARD ? 2 : 1),
	                   MAX_SEARCH_THREADS);

	while (searcher->thread_count < wanted &&
	       background_start(&searcher->threads[searcher->thread_count], "search", search_step,
	                        searcher) == 0)
		searcher->thread_count++;
}

bool searcher_run(struct searcher *searcher, struct search *search, enum search_pace pace)
{
	bool may_run = pace != SEARCH_PAUSED;

	if (may_run && !searcher->may_run)
		start_threads(searcher, pace);
	pthread_mutex_lock(&searcher->lock);
	bool is_over = searcher->is_exhausted && searcher->running_steps == 0;
	bool resumes = may_run && !searcher->may_run;

	searcher->search = search;
	searcher->may_run = may_run && !is_over;
	searcher->is_exhausted &= !is_over;
	pthread_mutex_unlock(&searcher->lock);
	for (int i = 0; resumes && i < searcher->thread_count; i++)
		background_wake(&searcher->threads[i], 0);
	return !is_over;
}

void searcher_stop(struct searcher *searcher)
{
	for (int i = 0; i < searcher->thread_count; i++)
		background_stop(&searcher->threads[i]);
}
