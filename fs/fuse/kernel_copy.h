/*
 * Manages the kernel's copy of our files. Where it may hold all of them, data are pushed into its
 * page cache as they arrive. Otherwise the oldest pages and inodes are taken back, to keep that
 * copy within its share of the budget. Pages go by range, since a file may stay open or mapped.
 *
 * Both can wait for a lock that a request holds, so they run on a thread that answers none.
 */
#pragma once

#include "fs/dataset.h"

struct fuse_session;
struct kernel_copy;

int kernel_copy_start(struct fuse_session *session, struct dataset *dataset,
                      struct kernel_copy **out, struct error *error);

/* Ends the thread. Requests must still be answered meanwhile. */
void kernel_copy_stop(struct kernel_copy *copy);
void kernel_copy_free(struct kernel_copy *copy);

/* For an inode that has just changed: after this, no old bytes are pushed to it. */
void kernel_copy_await_push(struct kernel_copy *copy, uint32_t inode);

/* The rest never block, and any thread may call them. */

bool kernel_copy_is_limited(struct kernel_copy *copy);
void kernel_copy_note_lookup(struct kernel_copy *copy, const struct node *entry, const char *name,
                             uint32_t process);
void kernel_copy_note_pages(struct kernel_copy *copy, uint32_t inode, uint64_t offset,
                            uint32_t length);
uint64_t kernel_copy_bytes(struct kernel_copy *copy);
