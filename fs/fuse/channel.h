/*
 * The threads that take requests from /dev/fuse and hand them to libfuse. A process has one
 * channel.
 *
 * libfuse's own loop would not do. It cannot answer for a handler that is waiting for the index, so
 * a killed reader could not die until a stalled store came back. Before 3.12 it has no limit on its
 * threads. And before 3.17 it never passes FUSE_CAP_PARALLEL_DIROPS on, so a loader's workers would
 * take turns at the lookups in a folder.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Interrupts a thread's wait for a request. It must have a handler, and not be blocked. */
#define CHANNEL_WAKE_SIGNAL SIGUSR1

struct fuse_session;

/* Answers the kernel's first request, once mounted. Nothing else may use the session meanwhile. */
int channel_open(struct fuse_session *session);

/*
 * Serves until the connection ends, and then adds to the eventfd @ended. Unless @any_may_wait, a
 * handler calls thread_may_wait() before it does.
 */
int channel_start(int ended, bool any_may_wait);

/* Waits for the handlers to return. Gives 0, or the negative errno that ended the connection. */
int channel_stop(void);

/* Call it several times a second: it follows the load, and lets killed readers go. */
void channel_review(void);
