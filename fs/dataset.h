/*
 * A dataset as programs see it, by either front end: fuse/ answers the kernel's requests, and trap/
 * a job's system calls. Any thread may call, and a call may wait for storage. An error is the errno
 * that the program is to get; its cause has been logged.
 */
#pragma once

#include <stdatomic.h>
#include <sys/statvfs.h>

#include "cache/cache.h"
#include "fs/control.h"
#include "fs/dry_run.h"
#include "fs/mount.h"

struct dataset {
	const struct mount_options *options;
	struct image *image;
	struct cache *cache;
	struct dry_runs dry_runs;
	atomic_bool is_stopping;
};

/* Starts threads. The options must outlive it. The kernel may hold up to @kernel_files. */
int dataset_open(const char *location, const struct mount_options *options, uint64_t kernel_files,
                 struct dataset **out, struct error *error);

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
struct stat dataset_attributes(const struct dataset *dataset, const struct node *node);
struct statvfs dataset_totals(const struct dataset *dataset);

/* As index_list(), with "." and ".." at the positions 0 and 1. */
int dataset_list(struct dataset *dataset, const struct node *folder, uint64_t position,
                 index_visitor *visit, void *context);

/* Tells the predictors. Gives -ECANCELED to a dry run. */
int dataset_note_open(struct dataset *dataset, const struct node *file, pid_t thread);

/* As cache_read(). */
int dataset_read(struct dataset *dataset, const struct cache_read *read);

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
