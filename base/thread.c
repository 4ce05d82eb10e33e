#include "base/thread.h"

#include <signal.h>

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
