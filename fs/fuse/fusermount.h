/*
 * Mounting through the system's setuid helper. libfuse would not take FUSE 2's, which is all that
 * many a cluster has, and would take one without privileges if that came first.
 */
#pragma once

#include <stdbool.h>

/* Whether this process lacks the right to mount by itself. */
bool fusermount_is_needed(void);

/* These give -ENOENT if there is no helper, and -EBUSY for any refusal. */

/* Gives the connection's descriptor. The helper says on standard error why it refuses. */
int fusermount_mount(const char *path, const char *options);
int fusermount_unmount(const char *path, bool lazy);
