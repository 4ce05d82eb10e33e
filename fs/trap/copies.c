#include "fs/trap/copies.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/io.h"
#include "fs/trap/handle.h"

#define SWEEP_NS (NS_PER_S / 2)
/* More than one, so that the closed ones go faster than new ones come. */
#define SWEPT_AT_AN_OPEN 3

struct copy {
	struct map_entry entry;
	struct list link; /* in no list while it is being filled */
	int fd;
	uint64_t bytes;
};

/* Past any byte that the job would lock. */
static struct flock lock_of(short type)
{
	return (struct flock){.l_type = type, .l_start = INT64_MAX - 1, .l_len = 1};
}

static bool is_in_use(const struct copy *copy)
{
	struct flock lock = lock_of(F_WRLCK);

	return fcntl(copy->fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

static int share(const struct copy *copy)
{
	AUTO_CLOSE int fd = io_reopen(copy->fd, O_RDONLY);
	struct flock lock = lock_of(F_RDLCK);

	return fd >= 0 && fcntl(fd, F_OFD_SETLK, &lock) < 0 ? -errno : take_descriptor(&fd);
}

static void charge(struct copies *copies, int64_t bytes)
{
	copies->bytes += bytes;
	cache_charge(copies->mount->dataset->cache, bytes);
}

/* Lets go of the lock for a moment, since freeing the pages takes as long as filling them. */
static void drop(struct copies *copies, struct copy *copy)
{
	map_remove(&copies->by_inode, &copy->entry);
	list_remove(&copy->link);
	pthread_mutex_unlock(&copies->lock);
	close(copy->fd);
	charge(copies, -(int64_t)copy->bytes);
	free(copy);
	pthread_mutex_lock(&copies->lock);
}

static void sweep(struct copies *copies, size_t count)
{
	for (count = MIN(count, copies->by_inode.count);
	     count > 0 && !list_is_empty(&copies->ready); count--) {
		struct copy *copy = CONTAINER_OF(copies->ready.next, struct copy, link);

		list_remove(&copy->link);
		if (!copies->mount->dataset->is_stopping && is_in_use(copy))
			list_append(&copies->ready, &copy->link);
		else
			drop(copies, copy);
	}
}

static uint64_t sweep_all(void *context)
{
	struct copies *copies = context;

	AUTO_LOCK(&copies->lock);
	sweep(copies, SIZE_MAX);
	return clock_now_ns() + SWEEP_NS;
}

int copies_start(struct copies *copies, struct trap_mount *mount)
{
	*copies = (struct copies){.mount = mount};
	list_init(&copies->ready);

	int status = background_start(&copies->sweeper, "copies", sweep_all, copies);

	background_wake(&copies->sweeper, 0);
	return status;
}

void copies_stop(struct copies *copies)
{
	assert(copies->mount->dataset->is_stopping);
	background_stop(&copies->sweeper);
	sweep_all(copies);
	assert(copies->bytes == 0);
	map_clear(&copies->by_inode, NULL);
}

static bool has_room(struct copies *copies, uint64_t bytes, bool is_needed)
{
	struct dataset *dataset = copies->mount->dataset;
	struct budget budget = cache_budget(dataset->cache);
	uint64_t most_bytes =
		budget_most_other_bytes(index_summary(dataset->image->index), &budget);
	struct rlimit descriptors = {0};

	if (is_needed) {
		sweep(copies, SIZE_MAX);
		return copies->bytes + bytes <= most_bytes;
	}
	getrlimit(RLIMIT_NOFILE, &descriptors);
	return copies->bytes + bytes <= most_bytes / 2 &&
	       copies->by_inode.count < descriptors.rlim_cur / 4;
}

/* Waits for one that is being filled. One that is closed is stale: the predictors need each read.
 */
static struct copy *find(struct copies *copies, struct call *call, const struct node *file)
{
	for (struct map_entry *entry; (entry = map_find(&copies->by_inode, file->inode));) {
		struct copy *copy = CONTAINER_OF(entry, struct copy, entry);

		if (list_is_empty(&copy->link)) {
			call_may_wait(call);
			pthread_cond_wait(&copies->filled, &copies->lock);
		} else if (is_in_use(copy)) {
			return copy;
		} else {
			drop(copies, copy);
		}
	}
	return NULL;
}

static int append(void *context, const struct iovec *parts, int count, size_t length)
{
	ssize_t written = writev(*(int *)context, parts, count);

	return written == (ssize_t)length ? 0 : -ENOMEM;
}

static int fill(struct copies *copies, struct call *call, const struct node *file, int *fd)
{
	*fd = descriptor_create(
		(struct descriptor_name){copies->mount, DESCRIPTOR_COPY, file->number});

	int64_t length =
		*fd < 0 ? *fd : mount_read(copies->mount, call, file, 0, file->size, append, fd);

	if (length < 0)
		return (int)length;
	return fcntl(*fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) < 0 ? -errno : 0;
}

int copies_open(struct copies *copies, struct call *call, const struct node *file, bool is_needed)
{
	uint64_t bytes = ROUND_UP(file->size, page_bytes()) + KERNEL_INODE_BYTES;

	AUTO_LOCK(&copies->lock);
	sweep(copies, SWEPT_AT_AN_OPEN);

	bool fits = has_room(copies, bytes, is_needed);
	struct copy *copy = find(copies, call, file);

	if (copy)
		return share(copy);
	if (!fits)
		return -ENOSPC;
	if ((copy = malloc(sizeof(*copy))))
		*copy = (struct copy){.entry.key = file->inode, .bytes = bytes};
	if (!copy || map_insert(&copies->by_inode, &copy->entry) < 0) {
		free(copy);
		return -ENOMEM;
	}
	list_init(&copy->link);
	charge(copies, (int64_t)bytes);
	pthread_mutex_unlock(&copies->lock);

	int fd = fill(copies, call, file, &copy->fd) ?: share(copy);

	pthread_mutex_lock(&copies->lock);
	pthread_cond_broadcast(&copies->filled);
	if (fd < 0)
		drop(copies, copy);
	else
		list_append(&copies->ready, &copy->link);
	return fd;
}
