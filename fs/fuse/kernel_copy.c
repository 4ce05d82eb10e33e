#include "fs/fuse/kernel_copy.h"

#include <linux/fuse.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>

#include "base/background.h"
#include "base/clock.h"
#include "base/process_slots.h"
#include "fs/fuse/guard.h"
#include "fs/fuse/libfuse.h"

#define RANGES_MERGED 8
/* FUSE_NOTIFY_PRUNE, of Linux 6.18. */
#define NOTIFY_PRUNE 9
/* A program that mounts over a file looks few names up, and a loader many. */
#define LOOKUPS_OF_A_MOUNT 16

/* Something that the kernel has cached: pages of an inode, or a name in a folder. */
struct cached {
	struct list link;
	uint32_t inode; /* ROOT_NODE for a name that is missing */
	uint32_t folder;
	uint64_t offset;
	uint64_t bytes;
	char name[]; /* empty for pages */
};

struct fifo {
	struct list items; /* oldest first */
	uint64_t bytes;
};

struct kernel_copy {
	struct fuse_session *session;
	struct cache *cache;
	struct changes *changes;
	_Atomic uint32_t pushed_inode; /* ROOT_NODE between pushes */
	struct guard *guard;
	struct background thread;
	bool has_pushed;
	atomic_bool is_limited, can_prune, is_stopping;

	pthread_mutex_t lock;
	struct fifo pages, names;
	uint64_t limit_bytes;
	struct process_slots slots;
	struct {
		uint32_t process, count;
	} lookups[PROCESS_SLOTS];
};

static bool push_pages(void *context, uint32_t inode, uint64_t offset, const struct iovec *data)
{
	struct kernel_copy *copy = context;
	struct fuse_bufvec buffer = FUSE_BUFVEC_INIT(data->iov_len);

	buffer.buf[0].mem = data->iov_base;
	copy->pushed_inode = inode;

	bool was_taken = !(copy->changes && changes_have(copy->changes, inode)) &&
	                 fuse_lowlevel_notify_store(copy->session, inode_number(inode),
	                                            (off_t)offset, &buffer, 0) == 0;

	copy->pushed_inode = ROOT_NODE;
	return was_taken;
}

void kernel_copy_await_push(struct kernel_copy *copy, uint32_t inode)
{
	while (inode != ROOT_NODE && copy->pushed_inode == inode)
		usleep(100);
}

/* Drops an inode and its names unless they are in use. False if the kernel has no such call. */
static bool prune(struct kernel_copy *copy, uint32_t inode)
{
	struct {
		struct fuse_out_header header;
		uint32_t count, unused[3];
		uint64_t inode;
	} message = {{sizeof(message), NOTIFY_PRUNE, 0}, .count = 1, .inode = inode_number(inode)};

	return write(fuse_session_fd(copy->session), &message, sizeof(message)) >= 0;
}

/* The kernel may have dropped it already, so failure means nothing. */
static void take_back(struct kernel_copy *copy, const struct cached *item)
{
	if (!item->name[0])
		fuse_lowlevel_notify_inval_inode(copy->session, inode_number(item->inode),
		                                 (off_t)item->offset, (off_t)item->bytes);
	else if (item->inode != ROOT_NODE && copy->can_prune)
		prune(copy, item->inode);
	else
		fuse_lowlevel_notify_inval_entry(copy->session, inode_number(item->folder),
		                                 item->name, strlen(item->name));
}

static uint64_t cached_bytes(const struct kernel_copy *copy)
{
	return copy->pages.bytes + copy->names.bytes;
}

static struct cached *take_oldest(struct fifo *fifo)
{
	struct cached *item = CONTAINER_OF(fifo->items.next, struct cached, link);

	list_remove(&item->link);
	fifo->bytes -= item->bytes;
	return item;
}

static uint64_t kernel_copy_step(void *context)
{
	struct kernel_copy *copy = context;

	if (!copy->has_pushed) {
		guard_isolate_thread(copy->guard);
		cache_push(copy->cache, push_pages, copy);
		copy->has_pushed = true;
		copy->is_limited = true;
	}
	if (!copy->can_prune)
		copy->can_prune = prune(copy, ROOT_NODE);

	uint64_t limit_bytes = cache_budget(copy->cache).kernel_bytes;
	/* Going well below the limit saves a wake-up for each file. */
	uint64_t target_bytes = limit_bytes - MIN(limit_bytes / 4, 4 * MIB);

	pthread_mutex_lock(&copy->lock);
	copy->limit_bytes = limit_bytes;
	while (!copy->is_stopping && cached_bytes(copy) > target_bytes) {
		AUTO_FREE struct cached *item = take_oldest(
			copy->names.bytes > target_bytes / 4 ? &copy->names : &copy->pages);

		pthread_mutex_unlock(&copy->lock);
		take_back(copy, item);
		pthread_mutex_lock(&copy->lock);
	}
	pthread_mutex_unlock(&copy->lock);
	return clock_now_ns() + NS_PER_S;
}

int kernel_copy_start(struct fuse_session *session, struct dataset *dataset,
                      struct kernel_copy **out, struct error *error)
{
	AUTO_FREE struct kernel_copy *copy = malloc(sizeof(*copy));

	if (!copy)
		return error_no_memory(error);
	*copy = (struct kernel_copy){
		.session = session,
		.guard = guard_start(fuse_session_fd(session)),
		.cache = dataset->cache,
		.changes = dataset->changes,
		.is_limited = !cache_budget(dataset->cache).kernel_holds_data,
	};
	list_init(&copy->pages.items);
	list_init(&copy->names.items);

	int status = background_start(&copy->thread, "kernel copy", kernel_copy_step, copy);

	if (status < 0) {
		guard_stop(copy->guard);
		return error_set(error, status, "cannot start a thread");
	}
	background_wake(&copy->thread, 0);
	*out = TAKE(copy);
	return 0;
}

void kernel_copy_stop(struct kernel_copy *copy)
{
	if (!copy)
		return;
	copy->is_stopping = true;
	cache_stop_pushing(copy->cache);
	background_stop(&copy->thread);
	guard_stop(TAKE(copy->guard));
}

void kernel_copy_free(struct kernel_copy *copy)
{
	kernel_copy_stop(copy);
	while (copy && cached_bytes(copy))
		free(take_oldest(copy->pages.bytes ? &copy->pages : &copy->names));
	free(copy);
}

bool kernel_copy_is_limited(struct kernel_copy *copy)
{
	return copy->is_limited;
}

/* A mapped row comes a page at a time, and several workers take turns. */
static bool extend_range(struct fifo *pages, const struct cached *added)
{
	struct list *link = pages->items.previous;

	for (int i = 0; i < RANGES_MERGED && link != &pages->items; i++, link = link->previous) {
		struct cached *item = CONTAINER_OF(link, struct cached, link);

		if (item->inode == added->inode && item->bytes < 256 * KIB &&
		    item->offset + item->bytes == added->offset) {
			item->bytes += added->bytes;
			pages->bytes += added->bytes;
			return true;
		}
	}
	return false;
}

static void record(struct kernel_copy *copy, const struct cached *added, const char *name)
{
	struct fifo *fifo = name[0] ? &copy->names : &copy->pages;
	struct cached *item;

	AUTO_LOCK(&copy->lock);
	if ((name[0] || !extend_range(fifo, added)) &&
	    (item = malloc(sizeof(*item) + strlen(name) + 1))) {
		*item = *added;
		memcpy(item->name, name, strlen(name) + 1);
		list_append(&fifo->items, &item->link);
		fifo->bytes += item->bytes;
	}
	if (cached_bytes(copy) > copy->limit_bytes)
		background_wake(&copy->thread, 0);
}

/* Without pruning, to drop a name also drops whatever is mounted on it. */
static bool may_be_mounted_on(struct kernel_copy *copy, uint32_t process)
{
	AUTO_LOCK(&copy->lock);
	size_t at = process_slots_take(&copy->slots, process);
	uint32_t count = copy->lookups[at].process == process ? copy->lookups[at].count : 0;

	copy->lookups[at].process = process;
	copy->lookups[at].count = MIN(count + 1, LOOKUPS_OF_A_MOUNT);
	return count < LOOKUPS_OF_A_MOUNT;
}

void kernel_copy_note_lookup(struct kernel_copy *copy, const struct node *entry, const char *name,
                             uint32_t process)
{
	/* A folder stays: dropping its name would pull it from under a process that is in it. */
	if (copy->is_limited && !S_ISDIR(entry->mode) &&
	    (copy->can_prune || !may_be_mounted_on(copy, process)))
		record(copy,
		       &(struct cached){.inode = entry->inode,
		                        .folder = entry->parent,
		                        .bytes = KERNEL_INODE_BYTES},
		       name);
}

void kernel_copy_note_pages(struct kernel_copy *copy, uint32_t inode, uint64_t offset,
                            uint32_t length)
{
	if (copy->is_limited && length > 0)
		record(copy,
		       &(struct cached){.inode = inode,
		                        .offset = offset,
		                        .bytes = ROUND_UP(length, page_bytes())},
		       "");
}

uint64_t kernel_copy_bytes(struct kernel_copy *copy)
{
	AUTO_LOCK(&copy->lock);
	return cached_bytes(copy);
}
