/* A `struct search` made from a function that does one step of work. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "cache/predict/predictor.h"

/* Returns true when no more steps are wanted. */
typedef bool task_work(void *context, unsigned step);

enum task_state {
	TASK_IDLE,
	TASK_OUT,
	TASK_RELEASED,
};

struct task {
	struct search search;
	enum task_state state;
	task_work *work;
	void *context;
	bool is_serial;
	pthread_mutex_t lock; /* held through each step of a serial task */
	atomic_uint next_step;
	atomic_bool is_over;
};

/* A task is short, so that what comes next is chosen with the latest reads in hand. */
struct search *task_begin(struct task *task, task_work *work, void *context, bool is_serial);

/* Once it is released: it has done all the steps below this. */
unsigned task_steps_done(const struct task *task);
