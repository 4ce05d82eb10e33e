/*
 * Serving datasets without FUSE. A seccomp filter stops the job's system calls that name a file,
 * and a supervisor, which is an ancestor of the whole job, looks at each. It lets the kernel go on
 * with those outside its folders, and answers the others itself. This is no sandbox.
 *
 *   filter, listener   stopping the calls, and taking them      call      the stopped thread
 *   call_table         each call's arguments, and its handler   place     what a path leads to
 *   mounts             the folders that are served              skeleton  the real ones in them
 *   copies             a small file, opened                     handle    a large one, or a folder
 */
#pragma once

#include "fs/mount.h"

/* For the job. */

/* Stops the calls of this process and all its descendants. Gives the listener's descriptor. */
int trap_install(struct error *error);

/* A socket to this process's supervisor. -EBADF if it has none. */
int trap_connect(struct error *error);

/* For the supervisor. Any thread may call. */

struct trap_mount;

/* Starts to answer calls. @welcome gets our end of each trap_connect(), on a thread of its own. */
int trap_listen(int fd, void (*welcome)(int socket));

/*
 * Serves the dataset at @folder, which is made if it is missing, until each who has added it has
 * removed it. Gives its resolved @path. Then *@options is no longer needed, unless it returns 1.
 */
int trap_add(const char *location, const char *folder, const struct mount_options *options,
             char path[PATH_MAX], struct trap_mount **out, struct error *error);

/* For whoever got 1 from trap_add(), this waits for the others. */
void trap_remove(struct trap_mount *mount, bool is_first);

/* Waits until no dataset is served. */
void trap_await_removal(void);
