/* Threads that start jobs in the order of posting. They are created as the need arises. */
#pragma once

#include <pthread.h>

#include "base/list.h"

struct workers;

struct job {
	struct list link;
	void (*run)(struct job *job); /* may free the job, or post it again */
};

/* Starts the first thread, so that posting cannot fail. Returns 0 or a negative errno. */
int workers_create(unsigned max_threads, struct workers **out);

/* Runs the jobs that are left first. */
void workers_destroy(struct workers *workers);

/* Any thread may call. */
void workers_post(struct workers *workers, struct job *job, void (*run)(struct job *job));
