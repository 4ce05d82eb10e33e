#pragma once

#include <pthread.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_MS ((uint64_t)1000000)
#define NS_PER_S ((uint64_t)1000000000)
#define NEVER_NS UINT64_MAX

static inline uint64_t clock_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static inline struct timespec clock_timespec(uint64_t ns)
{
	return (struct timespec){ns / NS_PER_S, ns % NS_PER_S};
}

/* Waits on @condition, at the latest until clock_now_ns() reaches @deadline_ns. */
static inline void clock_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock,
                                    uint64_t deadline_ns)
{
	struct timespec deadline = clock_timespec(deadline_ns);

	pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &deadline);
}
