#include "base/thread.h"

#include <sched.h>
#include <signal.h>

#include "base/cleanup.h"

static _Thread_local void (*own_hand_over)(void);

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
	sigset_t all, previous;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	int status = pthread_create(thread, NULL, run, argument);

	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	if (status == 0)
		pthread_setname_np(*thread, name);
	return -status;
}

int thread_processors(void)
{
	cpu_set_t allowed;

	return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

void thread_set_hand_over(void (*hand_over)(void))
{
	own_hand_over = hand_over;
}

bool thread_has_handed_over(void)
{
	return !own_hand_over;
}

void thread_may_wait(void)
{
	if (own_hand_over)
		TAKE(own_hand_over)();
}
