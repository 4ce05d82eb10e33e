#include "cache/predict/searcher.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/thread.h"

#define MAX_THREADS 8

struct searcher {
	struct search *search;
	void (*on_end)(void *context);
	void *context;
	pthread_t threads[MAX_THREADS];
	int thread_count;

	pthread_mutex_t lock;
	pthread_cond_t resumed;
	bool paused;
	bool stopping;
	int running;
};

static bool may_go_on(struct searcher *searcher)
{
	pthread_mutex_lock(&searcher->lock);
	while (searcher->paused && !searcher->stopping)
		pthread_cond_wait(&searcher->resumed, &searcher->lock);

	bool stopping = searcher->stopping;

	pthread_mutex_unlock(&searcher->lock);
	return !stopping;
}

static void *searcher_run(void *argument)
{
	struct searcher *searcher = argument;

	setpriority(PRIO_PROCESS, gettid(), 19);
	while (may_go_on(searcher) && searcher->search->step(searcher->search))
		;

	pthread_mutex_lock(&searcher->lock);
	bool is_last = --searcher->running == 0;

	pthread_mutex_unlock(&searcher->lock);
	if (is_last)
		searcher->on_end(searcher->context);
	return NULL;
}

struct searcher *searcher_start(struct search *search, void (*on_end)(void *context), void *context)
{
	struct searcher *searcher = calloc(1, sizeof(*searcher));
	cpu_set_t allowed;
	int processors = sched_getaffinity(0, sizeof(allowed), &allowed) ? 1 : CPU_COUNT(&allowed);

	if (!searcher) {
		search->release(search);
		return NULL;
	}
	*searcher = (struct searcher){
		.search = search,
		.on_end = on_end,
		.context = context,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.resumed = PTHREAD_COND_INITIALIZER,
	};
	pthread_mutex_lock(&searcher->lock);
	while (searcher->thread_count < CLAMP(processors / 2, MIN(processors, 2), MAX_THREADS) &&
	       thread_start(&searcher->threads[searcher->thread_count], "search", searcher_run,
	                    searcher) == 0)
		searcher->thread_count++;
	searcher->running = searcher->thread_count;
	pthread_mutex_unlock(&searcher->lock);
	return searcher;
}

void searcher_set_paused(struct searcher *searcher, bool paused)
{
	pthread_mutex_lock(&searcher->lock);
	searcher->paused = paused;
	pthread_cond_broadcast(&searcher->resumed);
	pthread_mutex_unlock(&searcher->lock);
}

bool searcher_has_ended(struct searcher *searcher)
{
	pthread_mutex_lock(&searcher->lock);
	bool ended = searcher->running == 0;

	pthread_mutex_unlock(&searcher->lock);
	return ended;
}

void searcher_finish(struct searcher *searcher)
{
	if (!searcher)
		return;
	pthread_mutex_lock(&searcher->lock);
	searcher->stopping = true;
	pthread_cond_broadcast(&searcher->resumed);
	pthread_mutex_unlock(&searcher->lock);
	for (int i = 0; i < searcher->thread_count; i++)
		pthread_join(searcher->threads[i], NULL);
	searcher->search->release(searcher->search);
	free(searcher);
}
