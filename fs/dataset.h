/*
 * A dataset as programs see it, by either front end: fuse/ answers the kernel's requests, and trap/
 * a job's system calls. Any thread may call, and a call may wait for storage. An error is the errno
 * that the program is to get; its cause has been logged.
 */
#pragma once

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/statvfs.h>

#include "cache/cache.h"
#include "fs/changes/changes.h"
#include "fs/control.h"
#include "fs/dry_run.h"
#include "fs/mount.h"

/* A front end calls thread_may_wait() before it copies more than this. */
#define QUICK_COPY_BYTES (256 * KIB)

struct dataset {
	const struct mount_options *options;
	struct image *image;
	struct cache *cache;
	struct changes *changes; /* NULL if it is read-only */
	bool lists_as_source;
	struct dry_runs dry_runs;
	atomic_bool is_stopping;

	/* For the report of `run`. */
	pthread_mutex_t report_lock;
	char failure[FAILURE_BYTES];
	uint64_t refused_count; /* dataset_write.c has these two */
	char refused_path[REFUSED_PATH_BYTES];
};

/* Starts threads. The options must outlive it. The kernel may hold up to @kernel_files. */
int dataset_open(const char *location, const char *folder, const struct mount_options *options,
                 uint64_t kernel_files, struct dataset **out, struct error *error);

/* Ends the waits for storage, now and later. */
void dataset_stop(struct dataset *dataset);
void dataset_close(struct dataset *dataset);
DEFINE_AUTO(dataset, dataset_close);

static inline uint64_t inode_number(uint32_t node)
{
	return (uint64_t)node + ROOT_INODE;
}

int dataset_node(struct dataset *dataset, uint32_t number, struct node *node);
int dataset_lookup(struct dataset *dataset, const struct node *folder, const char *name,
                   struct node *node);
int dataset_target(struct dataset *dataset, const struct node *link,
                   char target[MAX_TARGET_BYTES + 1]);
int dataset_path(struct dataset *dataset, const struct node *node, char path[PATH_MAX]);
int dataset_attributes(struct dataset *dataset, const struct node *node, struct stat *attributes);
struct statvfs dataset_totals(struct dataset *dataset);

/* As changes_list(), with "." and ".." at the positions 0 and 1. */
int dataset_list(struct dataset *dataset, const struct node *folder, uint64_t position,
                 entry_visitor *visit, void *context);

/* Tells the predictors. Gives -ECANCELED to a dry run. */
int dataset_note_open(struct dataset *dataset, const struct node *file, pid_t thread);

/* As cache_read(). Gives -ESTALE if the file has just changed, and is to be opened directly. */
int dataset_read(struct dataset *dataset, const struct cache_read *read);

/* The rest give -EROFS for any change to a dataset that is read-only. */

/* Of access(). */
int dataset_check_access(struct dataset *dataset, const struct node *node, int wanted);

#define PASSED_OPEN_FLAGS (O_ACCMODE | O_APPEND | O_TRUNC | O_SYNC | O_DSYNC)

/* A real descriptor, for writing or of a file that has changed. Else -ENODATA: use dataset_read().
 */
int dataset_open_directly(struct dataset *dataset, const struct node *file, int flags);

/* These four as their kin in changes.h. */
int dataset_create(struct dataset *dataset, const struct node *folder, const char *name,
                   struct new_file file, struct node *made);
int dataset_link(struct dataset *dataset, const struct node *file, const struct node *folder,
                 const char *name);
int dataset_remove(struct dataset *dataset, const struct node *folder, const char *name,
                   bool is_folder);
int dataset_rename(struct dataset *dataset, const struct node *folder, const char *name,
                   const struct node *new_folder, const char *new_name, unsigned flags);

struct attribute_change {
	bool has_mode, has_owner, has_size, has_times;
	mode_t mode;
	uid_t uid; /* either may be -1 */
	gid_t gid;
	off_t size;
	const int *writer; /* a descriptor that may set the size whatever the mode, or NULL */
	struct timespec times[2];
};

int dataset_change(struct dataset *dataset, const struct node *node,
                   struct attribute_change change);
int dataset_sync(struct dataset *dataset, const struct node *node);

/* Where a message of the control channel comes from. */
struct control_origin {
	uint32_t node;
	uint64_t handle; /* of an open folder, or 0 */
	struct hint_sender sender;
	uint64_t kernel_bytes; /* what the front end has left in the kernel's memory */
};

/* Answers the message in place. */
int dataset_control(struct dataset *dataset, struct control_message *message,
                    const struct control_origin *origin);
