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
	bool sees_writes; /* the kernel takes the mount for writable, which it need not be */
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

/* For the handlers. */

static inline struct server *server_of(fuse_req_t request)
{
	return fuse_req_userdata(request);
}

static inline struct dataset *dataset_of(fuse_req_t request)
{
	return server_of(request)->dataset;
}

/* The handle of a file that is served directly is its descriptor plus one. -1 for any other. */
static inline int descriptor_of(const struct fuse_file_info *file)
{
	return file ? (int)file->fh - 1 : -1;
}

/* The kernel gives each write its offset, those of a mapping too. */
static inline int flags_of(const struct fuse_file_info *file)
{
	return file->flags & ~O_APPEND;
}

/* Answers the request itself if it fails. */
bool find_node(fuse_req_t request, fuse_ino_t inode, struct node *node);
int describe_entry(const struct server *server, const struct node *node,
                   struct fuse_entry_param *entry);

#define HANDLER(operation) __typeof__(*server_operations.operation) on_##operation
HANDLER(getattr);

/* writes.c */
HANDLER(create);
HANDLER(mknod);
HANDLER(mkdir);
HANDLER(symlink);
HANDLER(link);
HANDLER(unlink);
HANDLER(rmdir);
HANDLER(rename);
HANDLER(setattr);
HANDLER(write);
HANDLER(fallocate);
HANDLER(fsync);
HANDLER(fsyncdir);
HANDLER(release);
HANDLER(forget);
HANDLER(access);
