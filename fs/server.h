/* What the FUSE handlers of one mount share. */
#pragma once

#include <stdatomic.h>

#include "cache/cache.h"
#include "fs/kernel_copy.h"
#include "fs/libfuse.h"
#include "fs/mount_options.h"
#include "fs/process.h"

struct server {
	const struct mount_options *options;
	struct image *image;
	struct cache *cache;
	struct fuse_session *session;
	struct kernel_copy *kernel_copy;
	struct process_table *processes;
	atomic_bool stopping;

	/* Settled by the first request. */
	atomic_bool caches_listings;
	atomic_bool skips_opens;
	atomic_bool skips_opendirs;
};

extern const struct fuse_lowlevel_ops server_operations;

/* Answers a message of the control channel in place. Returns 0 or a negative errno. */
struct control_message;
int server_control(struct server *server, struct control_message *message, uint32_t node,
                   struct hint_sender sender);
