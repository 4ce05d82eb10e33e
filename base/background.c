#include "base/background.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/thread.h"

static void *background_run(void *argument)
{
	struct background *background = argument;

	pthread_mutex_lock(&background->lock);
	while (background->is_running) {
		if (clock_now_ns() < background->due_ns) {
			clock_wait_until(&background->changed, &background->lock,
			                 background->due_ns);
			continue;
		}
		background->due_ns = NEVER_NS;
		pthread_mutex_unlock(&background->lock);
		background_wake(background, background->step(background->context));
		pthread_mutex_lock(&background->lock);
	}
	pthread_mutex_unlock(&background->lock);
	return NULL;
}

int background_start(struct background *background, const char *name, uint64_t (*step)(void *),
                     void *context)
{
	*background = (struct background){
		.step = step, .context = context, .due_ns = NEVER_NS, .is_running = true};

	int status = thread_start(&background->thread, name, background_run, background);

	if (status < 0)
		background->is_running = false;
	return status;
}

void background_wake(struct background *background, uint64_t due_ns)
{
	AUTO_LOCK(&background->lock);
	if (due_ns < background->due_ns) {
		background->due_ns = due_ns;
		pthread_cond_signal(&background->changed);
	}
}

void background_stop(struct background *background)
{
	if (!background->is_running)
		return;
	pthread_mutex_lock(&background->lock);
	background->is_running = false;
	pthread_cond_signal(&background->changed);
	pthread_mutex_unlock(&background->lock);
	pthread_join(background->thread, NULL);
}
