/*
 * Stands between libfuse and /dev/fuse, for two things that libfuse cannot do.
 *
 * Before 3.17 it never passes FUSE_CAP_PARALLEL_DIROPS on, so a loader's workers would take turns
 * at the lookups in a folder. And it cannot answer for a handler that is waiting for the index, so
 * a killed reader could not die until a stalled store came back.
 */
#pragma once

struct fuse_session;

/* Between mounting and serving. A process has one session. */
void channel_attach(struct fuse_session *session);

/*
 * Fails the requests of threads that have been killed. Call it now and then: the kernel reports
 * only the first signal that a waiting thread gets, and the fatal one may be the second.
 */
void channel_release_killed_readers(struct fuse_session *session);
