/*
 * The mount that `run` uses: its own, or one that it finds. Several runs may name one folder, as
 * the tasks of a Slurm job do. The first mounts it, and at its end waits for the others.
 */
#pragma once

#include <limits.h>

#include "fs/mount.h"

/* All zeros but for a @control of -1 holds nothing. */
struct run_mount {
	char folder[PATH_MAX]; /* absolute */
	int control;
	bool mounted_by_us;
	bool made_folder;
};

int run_mount_acquire(struct run_mount *mount, const char *location, const char *folder,
                      const struct mount_options *options, struct error *error);

/* Undoes as much as run_mount_acquire() did, even if that failed. */
void run_mount_release(struct run_mount *mount);
