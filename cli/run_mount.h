/*
 * The mount that `run` uses: its own, or one that it finds. Several runs may name one folder, as
 * the tasks of a Slurm job do.
 *
 * Each run holds a shared flock on the mount's root. A mount that a run has made is temporary, and
 * whoever gets that lock exclusively removes it: the last run to end, or else the cleaner, a
 * process that steps in when the first run is gone. Joining and removing happen under a lock on the
 * parent folder, so no run joins a mount that is about to go.
 */
#pragma once

#include "fs/mount.h"

struct run_mount {
	char folder[PATH_MAX]; /* absolute */
	int control;
	int keeper; /* a socket to the cleaner or the supervisor, which act when it closes */
	bool mounted_by_us;
	bool is_temporary;
	bool removes_folder;
};

/* Joins a mount only if it shows what mounting @location with @options would show now. */
int run_mount_acquire(struct run_mount *mount, const char *location, const char *folder,
                      const struct mount_options *options, struct error *error);

/* Undoes as much as run_mount_acquire() did, even if that failed. */
void run_mount_release(struct run_mount *mount);
