#include "fs/kernel_copy.h"

#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/thread.h"
#include "fs/guard.h"
#include "fs/server.h"

/*
 * Dropping a name frees its inode and its pages in one call, so a small file is charged in full
 * when it is looked up. A large one may stay open for days, and is taken back range by range.
 */
#define SMALL_FILE_BYTES MIB
#define RANGES_MERGED 8

/* A name in the folder @node if @length is 0, else a range of that inode's pages. */
struct loan {
	struct list link;
	uint32_t node;
	uint32_t length;
	uint64_t offset;
	uint64_t bytes;
	char name[];
};

struct ledger {
	struct list loans; /* oldest first */
	uint64_t bytes;
};

struct kernel_copy {
	struct fuse_session *session;
	struct cache *cache;
	struct guard *guard;
	pthread_t thread;
	bool is_running;
	atomic_bool is_limited;

	pthread_mutex_t lock;
	pthread_cond_t overdrawn;
	struct ledger data;
	struct ledger large_names;
	uint64_t limit_bytes;
	bool stopping;
};

static bool push_pages(void *context, uint32_t inode, uint64_t offset, const struct iovec *data)
{
	struct kernel_copy *copy = context;
	struct fuse_bufvec buffer = FUSE_BUFVEC_INIT(data->iov_len);

	buffer.buf[0].mem = data->iov_base;
	return fuse_lowlevel_notify_store(copy->session, inode_number(inode), (off_t)offset,
	                                  &buffer, 0) == 0;
}

/* The kernel may have dropped it already, so failure means nothing. */
static void take_back(struct kernel_copy *copy, const struct loan *loan)
{
	if (loan->length)
		fuse_lowlevel_notify_inval_inode(copy->session, inode_number(loan->node),
		                                 (off_t)loan->offset, loan->length);
	else
		fuse_lowlevel_notify_inval_entry(copy->session, inode_number(loan->node),
		                                 loan->name, strlen(loan->name));
}

static uint64_t lent_bytes(const struct kernel_copy *copy)
{
	return copy->data.bytes + copy->large_names.bytes;
}

static struct loan *take_oldest(struct ledger *ledger)
{
	struct loan *loan = CONTAINER_OF(ledger->loans.next, struct loan, link);

	list_remove(&loan->link);
	ledger->bytes -= loan->bytes;
	return loan;
}

static void limit_copy(struct kernel_copy *copy)
{
	for (;;) {
		uint64_t limit_bytes = cache_budget(copy->cache).kernel_bytes;

		pthread_mutex_lock(&copy->lock);
		copy->limit_bytes = limit_bytes;

		/* Going well below the limit saves a wake-up for each file. */
		uint64_t target_bytes = limit_bytes - MIN(limit_bytes / 4, 4 * MIB);

		while (!copy->stopping && lent_bytes(copy) > target_bytes) {
			bool names_crowd = copy->large_names.bytes > target_bytes / 4;
			AUTO_FREE struct loan *loan =
				take_oldest(names_crowd ? &copy->large_names : &copy->data);

			pthread_mutex_unlock(&copy->lock);
			take_back(copy, loan);
			pthread_mutex_lock(&copy->lock);
		}
		if (!copy->stopping)
			clock_wait_until(&copy->overdrawn, &copy->lock, clock_now_ns() + NS_PER_S);

		bool stopping = copy->stopping;

		pthread_mutex_unlock(&copy->lock);
		if (stopping)
			return;
	}
}

static void *kernel_copy_run(void *argument)
{
	struct kernel_copy *copy = argument;

	guard_isolate_thread(copy->guard);
	cache_offer(copy->cache, push_pages, copy);
	copy->is_limited = true;
	limit_copy(copy);
	return NULL;
}

int kernel_copy_start(struct fuse_session *session, struct cache *cache, struct kernel_copy **out,
                      struct error *error)
{
	AUTO_FREE struct kernel_copy *copy = malloc(sizeof(*copy));

	if (!copy)
		return error_no_memory(error);
	*copy = (struct kernel_copy){
		.session = session,
		.guard = guard_start(fuse_session_fd(session)),
		.cache = cache,
		.is_running = true,
		.is_limited = !cache_budget(cache).kernel_holds_data,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.overdrawn = PTHREAD_COND_INITIALIZER,
	};
	list_init(&copy->data.loans);
	list_init(&copy->large_names.loans);

	int status = thread_start(&copy->thread, "kernel copy", kernel_copy_run, copy);

	if (status < 0) {
		guard_stop(copy->guard);
		return error_set(error, status, "cannot start a thread");
	}
	*out = TAKE(copy);
	return 0;
}

void kernel_copy_stop(struct kernel_copy *copy)
{
	if (!copy || !copy->is_running)
		return;
	pthread_mutex_lock(&copy->lock);
	copy->stopping = true;
	pthread_cond_signal(&copy->overdrawn);
	pthread_mutex_unlock(&copy->lock);
	cache_stop_offering(copy->cache);
	pthread_join(copy->thread, NULL);
	guard_stop(copy->guard);
	copy->is_running = false;
}

void kernel_copy_free(struct kernel_copy *copy)
{
	if (!copy)
		return;
	kernel_copy_stop(copy);
	while (copy->data.bytes)
		free(take_oldest(&copy->data));
	while (copy->large_names.bytes)
		free(take_oldest(&copy->large_names));
	free(copy);
}

bool kernel_copy_is_limited(struct kernel_copy *copy)
{
	return copy->is_limited;
}

/* A mapped row comes a page at a time, and several workers take turns. */
static bool extend_range(struct ledger *ledger, const struct loan *added)
{
	struct list *link = ledger->loans.previous;

	for (int i = 0; i < RANGES_MERGED && link != &ledger->loans; i++, link = link->previous) {
		struct loan *loan = CONTAINER_OF(link, struct loan, link);

		if (loan->node == added->node && loan->length && loan->length < 256 * KIB &&
		    loan->offset + loan->length == added->offset) {
			loan->length += added->length;
			loan->bytes += added->bytes;
			ledger->bytes += added->bytes;
			return true;
		}
	}
	return false;
}

static void record(struct kernel_copy *copy, struct ledger *ledger, const struct loan *added,
                   const char *name)
{
	pthread_mutex_lock(&copy->lock);
	if (!added->length || !extend_range(ledger, added)) {
		struct loan *loan = malloc(sizeof(*loan) + strlen(name) + 1);

		if (loan) {
			*loan = *added;
			memcpy(loan->name, name, strlen(name) + 1);
			list_append(&ledger->loans, &loan->link);
			ledger->bytes += loan->bytes;
		}
	}
	if (lent_bytes(copy) > copy->limit_bytes)
		pthread_cond_signal(&copy->overdrawn);
	pthread_mutex_unlock(&copy->lock);
}

void kernel_copy_note_lookup(struct kernel_copy *copy, const struct node *entry, const char *name)
{
	bool is_small = entry->size <= SMALL_FILE_BYTES;
	uint64_t page_bytes = is_small ? ROUND_UP(entry->size, PAGE_BYTES) : 0;

	/* A folder stays: dropping its name would pull it from under a process that is in it. */
	if (copy->is_limited && !S_ISDIR(entry->mode))
		record(copy, is_small ? &copy->data : &copy->large_names,
		       &(struct loan){.node = entry->parent,
		                      .bytes = KERNEL_INODE_BYTES + page_bytes},
		       name);
}

void kernel_copy_note_read(struct kernel_copy *copy, const struct node *file, uint64_t offset,
                           uint32_t length)
{
	if (copy->is_limited && file->size > SMALL_FILE_BYTES)
		record(copy, &copy->data,
		       &(struct loan){.node = file->inode,
		                      .offset = offset,
		                      .length = length,
		                      .bytes = ROUND_UP(length, PAGE_BYTES)},
		       "");
}

uint64_t kernel_copy_bytes(struct kernel_copy *copy)
{
	pthread_mutex_lock(&copy->lock);
	uint64_t bytes = lent_bytes(copy);

	pthread_mutex_unlock(&copy->lock);
	return bytes;
}
