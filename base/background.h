/* A thread that takes one step after another, each when it is due. All zeros is one not started. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

struct background {
	/* Returns when the next step is due, by clock_now_ns(). No lock is held. */
	uint64_t (*step)(void *context);
	void *context;
	pthread_t thread;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	uint64_t due_ns;
	bool is_running;
};

/* The first step waits for background_wake(). Returns 0 or a negative errno. */
int background_start(struct background *background, const char *name, uint64_t (*step)(void *),
                     void *context);

/* Has a step begin at @due_ns at the latest. Any thread may call, also after the stop. */
void background_wake(struct background *background, uint64_t due_ns);

/* Waits for the step that is under way. */
void background_stop(struct background *background);
