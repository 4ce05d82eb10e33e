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

/* For calls that know only the wall clock. Setting that back prolongs their wait. */
static inline struct timespec clock_real_time(uint64_t deadline_ns)
{
	uint64_t now_ns = clock_now_ns(), left_ns = deadline_ns > now_ns ? deadline_ns - now_ns : 0;
	struct timespec real;

	clock_gettime(CLOCK_REALTIME, &real);
	left_ns = left_ns < NEVER_NS / 2 ? left_ns : NEVER_NS / 2;
	return clock_timespec(real.tv_sec * NS_PER_S + real.tv_nsec + left_ns);
}

/* Waits on @condition, at the latest until clock_now_ns() reaches @deadline_ns. */
static inline void clock_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock,
                                    uint64_t deadline_ns)
{
#ifdef HAVE_PTHREAD_COND_CLOCKWAIT
	struct timespec deadline = clock_timespec(deadline_ns);

	pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &deadline);
#else
	struct timespec deadline = clock_real_time(deadline_ns);

	pthread_cond_timedwait(condition, lock, &deadline);
#endif
}
