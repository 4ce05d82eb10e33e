/*
 * Files that the job has open as sealed memfds, so that the kernel serves their reads and mappings.
 * Any thread may call.
 *
 * A file has at most one copy. Each description of it that we give out holds a lock, which goes
 * with its last descriptor or mapping, and a copy with no lock is dropped soon after. `bytes` is
 * the sum over all copies, and is charged to the cache.
 *
 * Where the kernel is to hold the data, the copies are how it does: they stay, and are filled as
 * the data arrive. Making one at the open costs several times as much as opening one that is there.
 */
#pragma once

#include <stdatomic.h>

#include "base/background.h"
#include "base/list.h"
#include "base/map.h"
#include "fs/trap/call.h"

struct node;
struct trap_mount;

struct copies {
	struct trap_mount *mount;
	struct background thread;
	atomic_bool keeps_all;

	pthread_mutex_t lock;
	pthread_cond_t filled;
	struct map by_inode;
	struct list ready; /* the next to look at comes first */
	_Atomic uint64_t bytes;
};

/* How many more this process may have, since each takes a descriptor. */
uint64_t copies_limit(void);

int copies_start(struct copies *copies, struct trap_mount *mount);
void copies_stop(struct copies *copies);

/*
 * Opens a copy for reading, or gives -ENODATA. One that @is_needed may take all the room that the
 * cache can spare. Any other is made only of a small file, and within a part of that room.
 */
int copies_open(struct copies *copies, struct call *call, const struct node *file, bool is_needed);
