#pragma once

#include <pthread.h>
#include <stdbool.h>

/* Starts a named thread that takes no signals. Returns 0 or a negative errno. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* The processors that this process may use. */
int thread_processors(void);

/*
 * A thread that takes requests answers the quick ones itself, which saves waking another. It sets
 * @hand_over before each, and the first thread_may_wait() after that calls it, to have another
 * thread take the next requests.
 */
void thread_set_hand_over(void (*hand_over)(void));
bool thread_has_handed_over(void);

/* Call it before anything that may block, or take long. It costs as much as a quick request. */
void thread_may_wait(void);
