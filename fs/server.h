/* What the FUSE handlers of one mount share. */
#pragma once

#include <stdatomic.h>

#include "cache/cache.h"
#include "fs/dry_run.h"
#include "fs/kernel_copy.h"
#include "fs/libfuse.h"
#include "fs/mount.h"

struct server {
	const struct mount_options *options;
	struct image *image;
	struct cache *cache;
	struct fuse_session *session;
	char *helpers_path; /* where fusermount has mounted it, or NULL if we have */
	struct kernel_copy *kernel_copy;
	struct dry_runs dry_runs;
	_Atomic uint64_t opened_folders; /* numbers their handles, from 1 */
	atomic_bool stopping;

	/* Settled by the first request. */
	atomic_bool caches_listings;
	atomic_bool skips_opens;
	atomic_bool skips_opendirs;
};

/* Opens the image and mounts it on the resolved @path. Starts threads. */
int session_open(const char *location, const char *path, const struct mount_options *options,
                 struct server **out, struct error *error);

/* Serves until the folder is unmounted or the daemon is told to end. */
int session_serve(struct server *server, struct error *error);

void session_close(struct server *server);
DEFINE_AUTO(server, session_close);

extern const struct fuse_lowlevel_ops server_operations;

/* Answers a message of the control channel in place. Returns 0 or a negative errno. */
struct control_message;
int server_control(struct server *server, struct control_message *message, uint32_t node,
                   uint64_t handle, struct hint_sender sender);
