#include "base/workers.h"

#include <errno.h>
#include <stdlib.h>

#include "base/cleanup.h"
#include "base/thread.h"

struct workers {
	pthread_mutex_t lock;
	pthread_cond_t posted;
	struct list jobs;
	unsigned job_count; /* waiting or running */
	bool stopping;
	unsigned thread_count;
	unsigned max_threads;
	pthread_t threads[];
};

static void *workers_run(void *argument)
{
	struct workers *workers = argument;

	pthread_mutex_lock(&workers->lock);
	while (!list_is_empty(&workers->jobs) || !workers->stopping) {
		if (list_is_empty(&workers->jobs)) {
			pthread_cond_wait(&workers->posted, &workers->lock);
			continue;
		}
		struct job *job = CONTAINER_OF(workers->jobs.next, struct job, link);

		list_remove(&job->link);
		pthread_mutex_unlock(&workers->lock);
		job->run(job);
		pthread_mutex_lock(&workers->lock);
		workers->job_count--;
	}
	pthread_mutex_unlock(&workers->lock);
	return NULL;
}

static int workers_grow(struct workers *workers)
{
	pthread_t *thread = &workers->threads[workers->thread_count];
	int status = thread_start(thread, "worker", workers_run, workers);

	workers->thread_count += status == 0;
	return status;
}

int workers_create(unsigned max_threads, struct workers **out)
{
	struct workers *workers = calloc(1, sizeof(*workers) + max_threads * sizeof(pthread_t));
	int status;

	if (!workers)
		return -ENOMEM;
	pthread_mutex_init(&workers->lock, NULL);
	pthread_cond_init(&workers->posted, NULL);
	list_init(&workers->jobs);
	workers->max_threads = max_threads;

	status = workers_grow(workers);
	if (status < 0)
		free(workers);
	else
		*out = workers;
	return status;
}

void workers_destroy(struct workers *workers)
{
	if (!workers)
		return;
	pthread_mutex_lock(&workers->lock);
	workers->stopping = true;
	pthread_cond_broadcast(&workers->posted);
	pthread_mutex_unlock(&workers->lock);
	for (unsigned i = 0; i < workers->thread_count; i++)
		pthread_join(workers->threads[i], NULL);
	free(workers);
}

void workers_post(struct workers *workers, struct job *job, void (*run)(struct job *job))
{
	job->run = run;
	AUTO_LOCK(&workers->lock);
	list_append(&workers->jobs, &job->link);
	workers->job_count++;
	/* If no thread can be had, the job waits for one of those that there are. */
	if (workers->job_count > workers->thread_count &&
	    workers->thread_count < workers->max_threads && !workers->stopping)
		workers_grow(workers);
	pthread_cond_signal(&workers->posted);
}
