#include "cache/predict/shuffle/task.h"

#define STEPS_PER_TASK 32

static bool take_step(struct task *task)
{
	unsigned step;

	if (task->is_over)
		return false;
	step = task->next_step++;
	if (step >= STEPS_PER_TASK)
		return false;
	if (task->work(task->context, step))
		task->is_over = true;
	return !task->is_over;
}

static bool step(struct search *search)
{
	struct task *task = CONTAINER_OF(search, struct task, search);
	bool more;

	if (!task->is_serial)
		return take_step(task);
	pthread_mutex_lock(&task->lock);
	more = take_step(task);
	pthread_mutex_unlock(&task->lock);
	return more;
}

static void release(struct search *search)
{
	CONTAINER_OF(search, struct task, search)->state = TASK_RELEASED;
}

struct search *task_begin(struct task *task, task_work *work, void *context, bool is_serial)
{
	*task = (struct task){
		.search = {.step = step, .release = release},
		.state = TASK_OUT,
		.work = work,
		.context = context,
		.is_serial = is_serial,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	return &task->search;
}

unsigned task_steps_done(const struct task *task)
{
	unsigned begun = task->next_step;

	return MIN(begun, STEPS_PER_TASK);
}
