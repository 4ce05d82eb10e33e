/*
 * Processes that have asked to have their opens refused, in order to learn what they would open.
 * The hook does so in a child that runs a dataset ahead. Any thread may call; all zeros is empty.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define DRY_RUN_EXEMPT_NODES 8

struct dry_run {
	uint64_t handle; /* of an open folder, so that it never outlasts the process */
	uint32_t process;
	uint32_t exempt[DRY_RUN_EXEMPT_NODES];
	uint32_t first_refused; /* ROOT_NODE if none was */
};

struct dry_runs {
	/* For a front end that does not learn when a folder is closed. */
	bool (*is_open)(const struct dry_run *run);

	pthread_mutex_t lock;
	atomic_uint count;
	struct dry_run items[128];
};

/* Begins or renews @run. Gives the node first refused since the last call, or -EBUSY. */
int64_t dry_runs_renew(struct dry_runs *runs, const struct dry_run *run);

void dry_runs_end(struct dry_runs *runs, uint64_t handle);

/* Whether this open is to be refused. */
bool dry_runs_intercept(struct dry_runs *runs, uint32_t process, uint32_t node);
