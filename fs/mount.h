/* The life of a mount. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"
#include "cache/budget.h"
#include "store/store.h"

struct mount_options {
	struct store_options store;
	uint64_t memory_bytes; /* 0: follow the memory that is free */
	bool predict;
	bool zero_message_open;
	bool allow_other;
	uint32_t uid;
	uint32_t gid;
	const char *log_file;     /* NULL: syslog, or standard error in the foreground */
	const char *trace_file;   /* NULL: accesses are not recorded */
	const char *fuse_options; /* comma-separated, for libfuse; may be NULL */
	/* If set, the daemon ignores signals and unmounts when this process ends. */
	pid_t tied_to;
};

/* Serves in this process until the folder is unmounted, or SIGINT, SIGTERM or SIGHUP arrives. */
int mount_serve(const char *location, const char *folder, const struct mount_options *options,
                struct error *error);

/* Leaves that to a daemon in a session of its own, and returns once the folder is usable. */
int mount_detached(const char *location, const char *folder, const struct mount_options *options,
                   struct error *error);

/* Unmounts, and waits for the daemon to end. @lazy detaches a busy mount instead of failing. */
int mount_remove(const char *folder, bool lazy, struct error *error);
