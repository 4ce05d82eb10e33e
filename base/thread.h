#pragma once

#include <pthread.h>

/* Starts a named thread that takes no signals. Returns 0 or a negative errno. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
