/* What the FUSE handlers of one mount share. */
#pragma once

#include <stdatomic.h>

#include "fs/dataset.h"
#include "fs/fuse/kernel_copy.h"
#include "fs/fuse/libfuse.h"

struct server {
	struct dataset *dataset;
	struct fuse_session *session;
	char *helpers_path; /* where fusermount has mounted it, or NULL if we have */
	struct kernel_copy *kernel_copy;
	_Atomic uint64_t opened_folders; /* numbers their handles, from 1 */

	/* Settled by the first request. */
	atomic_bool caches_listings;
	atomic_bool skips_opens;
	atomic_bool skips_opendirs;
};

/* Opens the image and mounts it on the resolved @path. Starts threads. -ENODEV: FUSE refuses. */
int session_open(const char *location, const char *path, const struct mount_options *options,
                 struct server **out, struct error *error);

/* Serves until the folder is unmounted or the daemon is told to end. */
int session_serve(struct server *server, struct error *error);

void session_close(struct server *server);
DEFINE_AUTO(server, session_close);

extern const struct fuse_lowlevel_ops server_operations;
