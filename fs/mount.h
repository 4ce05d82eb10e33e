/* The life of a mount. */
#pragma once

#include "fs/mount_options.h"

/* Serves in this process until the folder is unmounted, or a signal asks for an end. */
int mount_serve(const char *location, const char *folder, const struct mount_options *options,
                struct error *error);

/* Leaves that to a daemon in a session of its own, and returns once the folder is usable. */
int mount_detached(const char *location, const char *folder, const struct mount_options *options,
                   struct error *error);

/*
 * Forks a process that has a session of its own, is no child of ours, and shares no descriptor with
 * us but the standard three. Gives each side its end of a socket between them in *@socket, and
 * returns 0 in that process, 1 here, or a negative errno.
 */
int mount_fork_daemon(int *socket);

/* Unmounts, and waits for the daemon to end. @lazy detaches a busy mount instead of failing. */
int mount_remove(const char *folder, bool lazy, struct error *error);
