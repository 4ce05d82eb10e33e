#include "fs/trap/copies.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/io.h"
#include "fs/trap/handle.h"

#define SWEEP_NS (100 * NS_PER_MS)
/* More than one, so that the closed ones go faster than new ones come. */
#define SWEPT_AT_AN_OPEN 3
/* A script may map a large file anew for each batch. */
#define LARGE_COPY_IDLE_NS (10 * NS_PER_S)
#define OTHER_DESCRIPTORS 4096

struct copy {
	struct map_entry entry;
	struct list link; /* in no list while it is being filled */
	int fd;
	uint64_t bytes;
	uint64_t missing_bytes; /* at its end */
	uint64_t used_ns;
};

static _Atomic uint64_t copy_count; /* of all datasets */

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

/* A small one that is closed is stale at once, since the predictors need each read. */
static bool is_wanted(struct copy *copy, bool needs_room)
{
	if (is_in_use(copy)) {
		copy->used_ns = clock_now_ns();
		return true;
	}
	return !needs_room && copy->bytes > WHOLE_FILE_BYTES &&
	       clock_now_ns() - copy->used_ns < LARGE_COPY_IDLE_NS;
}

static int share(struct copy *copy)
{
	copy->used_ns = clock_now_ns();

	AUTO_CLOSE int fd = io_reopen(copy->fd, O_RDONLY);
	struct flock lock = lock_of(F_RDLCK);

	return fd >= 0 && fcntl(fd, F_OFD_SETLK, &lock) < 0 ? -errno : take_descriptor(&fd);
}

static uint64_t bytes_of(const struct node *file)
{
	return ROUND_UP(file->size, page_bytes()) + KERNEL_INODE_BYTES;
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
	charge(copies, -(int64_t)copy->bytes);
	pthread_mutex_unlock(&copies->lock);
	close(copy->fd);
	free(copy);
	copy_count--;
	pthread_mutex_lock(&copies->lock);
}

static void sweep(struct copies *copies, size_t count, bool needs_room)
{
	for (count = copies->keeps_all ? 0 : MIN(count, copies->by_inode.count);
	     count > 0 && !list_is_empty(&copies->ready); count--) {
		struct copy *copy = CONTAINER_OF(copies->ready.next, struct copy, link);

		list_remove(&copy->link);
		if (!copies->mount->dataset->is_stopping && is_wanted(copy, needs_room))
			list_append(&copies->ready, &copy->link);
		else
			drop(copies, copy);
	}
}

uint64_t copies_limit(void)
{
	struct rlimit descriptors = {0};

	getrlimit(RLIMIT_NOFILE, &descriptors);

	uint64_t limit =
		descriptors.rlim_cur - MIN(descriptors.rlim_cur / 4 * 3, OTHER_DESCRIPTORS);

	return limit - MIN(copy_count, limit);
}

/* It is in no list, and so being filled. NULL if memory or descriptors are short. */
static struct copy *add(struct copies *copies, const struct node *file)
{
	AUTO_FREE struct copy *copy = malloc(sizeof(*copy));
	AUTO_CLOSE int fd = descriptor_create(
		(struct descriptor_name){copies->mount, DESCRIPTOR_COPY, file->number});

	if (!copy || fd < 0)
		return NULL;
	*copy = (struct copy){
		.entry.key = file->inode, .bytes = bytes_of(file), .missing_bytes = file->size};
	if (map_insert(&copies->by_inode, &copy->entry) < 0)
		return NULL;
	copy->fd = take_descriptor(&fd);
	list_init(&copy->link);
	charge(copies, (int64_t)copy->bytes);
	copy_count++;
	return TAKE(copy);
}

static struct copy *find(struct copies *copies, uint32_t inode)
{
	struct map_entry *entry = map_find(&copies->by_inode, inode);

	return entry ? CONTAINER_OF(entry, struct copy, entry) : NULL;
}

/* Takes a copy for filling, which goes on without the lock. */
static void begin_filling(struct copies *copies, struct copy *copy)
{
	list_remove(&copy->link);
	pthread_mutex_unlock(&copies->lock);
}

static int append(void *context, const struct iovec *parts, int count, size_t length)
{
	struct copy *copy = context;

	assert(length <= copy->missing_bytes);
	if (writev(copy->fd, parts, count) != (ssize_t)length)
		return -ENOMEM;
	copy->missing_bytes -= length;
	if (copy->missing_bytes == 0)
		fcntl(copy->fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK);
	return 0;
}

static void end_filling(struct copies *copies, struct copy *copy, bool has_failed)
{
	pthread_mutex_lock(&copies->lock);
	pthread_cond_broadcast(&copies->filled);
	if (has_failed)
		drop(copies, copy);
	else
		list_append(&copies->ready, &copy->link);
}

static bool take_pushed(void *context, uint32_t inode, uint64_t offset, const struct iovec *data)
{
	struct copies *copies = context;
	struct node file;

	if (dataset_node(copies->mount->dataset, inode, &file) < 0 || file.is_changed ||
	    file.size > WHOLE_FILE_BYTES)
		return false;

	AUTO_LOCK(&copies->lock);
	struct copy *copy = find(copies, inode);

	if (copy ? list_is_empty(&copy->link) || offset != file.size - copy->missing_bytes
	         : offset > 0 || !copies_limit() || !(copy = add(copies, &file)))
		return false;
	begin_filling(copies, copy);

	int status = append(copy, data, 1, data->iov_len);

	end_filling(copies, copy, status < 0);
	return status == 0;
}

static uint64_t copies_step(void *context)
{
	struct copies *copies = context;

	if (copies->keeps_all)
		cache_push(copies->mount->dataset->cache, take_pushed, copies);
	copies->keeps_all = false;

	AUTO_LOCK(&copies->lock);
	sweep(copies, SIZE_MAX, false);
	return clock_now_ns() + SWEEP_NS;
}

int copies_start(struct copies *copies, struct trap_mount *mount)
{
	*copies = (struct copies){
		.mount = mount, .keeps_all = cache_budget(mount->dataset->cache).kernel_holds_data};
	list_init(&copies->ready);

	int status = background_start(&copies->thread, "copies", copies_step, copies);

	background_wake(&copies->thread, 0);
	return status;
}

void copies_stop(struct copies *copies)
{
	assert(copies->mount->dataset->is_stopping);
	cache_stop_pushing(copies->mount->dataset->cache);
	background_stop(&copies->thread);
	copies->keeps_all = false;
	copies_step(copies);
	assert(copies->bytes == 0);
	map_clear(&copies->by_inode, NULL);
}

static bool has_room(struct copies *copies, const struct node *file, bool is_needed)
{
	struct dataset *dataset = copies->mount->dataset;
	struct budget budget = cache_budget(dataset->cache);
	uint64_t most_bytes =
		budget_most_other_bytes(index_summary(dataset->image->index), &budget);

	if (!is_needed && (file->size > WHOLE_FILE_BYTES || !copies_limit()))
		return false;
	return copies->keeps_all ||
	       copies->bytes + bytes_of(file) <= most_bytes / (is_needed ? 1 : 2);
}

/* Waits for one that is being filled. */
static struct copy *await_copy(struct copies *copies, const struct node *file)
{
	for (struct copy *copy; (copy = find(copies, file->inode));) {
		if (list_is_empty(&copy->link)) {
			thread_may_wait();
			pthread_cond_wait(&copies->filled, &copies->lock);
		} else if (copies->keeps_all || is_wanted(copy, false)) {
			return copy;
		} else {
			drop(copies, copy);
		}
	}
	return NULL;
}

int copies_open(struct copies *copies, struct call *call, const struct node *file, bool is_needed)
{
	AUTO_LOCK(&copies->lock);
	sweep(copies, SWEPT_AT_AN_OPEN, false);
	if (is_needed && !find(copies, file->inode) && !has_room(copies, file, true))
		sweep(copies, SIZE_MAX, true);

	struct copy *copy = await_copy(copies, file);

	if (!copy && !has_room(copies, file, is_needed))
		return -ENODATA;
	if (!copy && !(copy = add(copies, file)))
		return -ENOMEM;
	if (!copy->missing_bytes && !list_is_empty(&copy->link))
		return share(copy);
	begin_filling(copies, copy);

	int64_t length = mount_read(copies->mount, call, file, file->size - copy->missing_bytes,
	                            copy->missing_bytes,
	                            (struct read_sink){append, copy, copies->keeps_all});
	int fd = length < 0 ? (int)length : share(copy);

	/* After a signal the call may come again, and then goes on from here. */
	copy->used_ns = clock_now_ns();
	end_filling(copies, copy, fd < 0 && fd != -EIO);
	return fd;
}
