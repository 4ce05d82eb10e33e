/*
 * `run` without FUSE. A supervisor must outlive the whole job and be its ancestor, which the
 * process that the user started cannot promise. So that one only relays signals and the exit
 * status:
 *
 *   relay → supervisor → run, under the filter → the command
 *
 * The run under the filter asks the supervisor for its dataset, and so does any that is nested in
 * the job. A dataset is served for as long as that connection lasts.
 */
#pragma once

#include "cli/run_mount.h"
#include "cli/settings.h"

bool run_trap_is_nested(void);

/* Unless it is nested, this returns in a new process. */
int run_trap_acquire(struct run_mount *mount, const char *location, const char *folder,
                     const struct settings *settings, struct error *error);

/* Undoes as much as run_trap_acquire() did, even if that failed. */
void run_trap_release(struct run_mount *mount);
