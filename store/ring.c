/*
 * One thread owns the ring. The kernel cancels the reads of a thread that exits, and submitting
 * can block on the file system's metadata, so callers only queue their reads and ring a bell.
 */
#include "store/ring.h"

#define typeof __typeof__ /* for the headers of liburing 0.7 */
#include <liburing.h>
#include <sys/eventfd.h>

#include "base/cleanup.h"
#include "base/thread.h"

/* The kernel keeps completions that do not fit, so this does not limit the reads in flight. */
#define RING_ENTRIES 128
/* Completions bring new reads, and the device must not run dry while those are gathered. */
#define BATCH 16

struct ring {
	struct io_uring uring;
	pthread_t thread;
	struct ring_read bell; /* of an eventfd; always in flight or about to be */
	uint64_t bell_count;
	bool bell_is_armed;

	pthread_mutex_t lock;
	struct list queue;
	bool stopping;
};

/* A batch costs the device one doorbell, but the block layer may reorder it. */
static void ring_issue(struct ring *ring, struct ring_read *read)
{
	struct io_uring_sqe *entry = io_uring_get_sqe(&ring->uring);

	io_uring_prep_read(entry, read->fd, read->buffer, MIN(read->length, GIB), read->offset);
	io_uring_sqe_set_data(entry, read);
	/* An entry that the kernel cannot take now stays in the ring for the next call. */
	if (read->is_in_order || io_uring_sq_space_left(&ring->uring) <= 1)
		io_uring_submit(&ring->uring);
}

/* Returns false when it is time to stop. */
static bool ring_issue_queue(struct ring *ring)
{
	bool stopping;

	pthread_mutex_lock(&ring->lock);
	while (!list_is_empty(&ring->queue) && io_uring_sq_space_left(&ring->uring) > 1) {
		struct ring_read *read = CONTAINER_OF(ring->queue.next, struct ring_read, link);

		list_remove(&read->link);
		pthread_mutex_unlock(&ring->lock);
		ring_issue(ring, read);
		pthread_mutex_lock(&ring->lock);
	}
	stopping = ring->stopping;
	pthread_mutex_unlock(&ring->lock);
	return !stopping;
}

static void ring_complete(struct ring *ring, struct io_uring_cqe *completion)
{
	struct ring_read *read = io_uring_cqe_get_data(completion);
	int result = completion->res;

	io_uring_cqe_seen(&ring->uring, completion);
	if (read == &ring->bell)
		ring->bell_is_armed = false;
	else
		read->done(read, result);
}

static void *ring_run(void *argument)
{
	struct ring *ring = argument;
	struct io_uring_cqe *completion;

	while (ring_issue_queue(ring) || ring->bell_is_armed) {
		if (!ring->bell_is_armed)
			ring_issue(ring, &ring->bell);
		ring->bell_is_armed = true;
		io_uring_submit_and_wait(&ring->uring, 1);
		for (int i = 0; i < BATCH && io_uring_peek_cqe(&ring->uring, &completion) == 0; i++)
			ring_complete(ring, completion);
	}
	return NULL;
}

struct ring *ring_create(void)
{
	AUTO_FREE struct ring *ring = calloc(1, sizeof(*ring));
	AUTO_CLOSE int bell = eventfd(0, EFD_CLOEXEC);
	struct io_uring_params parameters = {0};

	if (!ring || bell < 0 ||
	    io_uring_queue_init_params(RING_ENTRIES, &ring->uring, &parameters) < 0)
		return NULL;
	pthread_mutex_init(&ring->lock, NULL);
	list_init(&ring->queue);
	ring->bell = (struct ring_read){
		.fd = bell,
		.buffer = &ring->bell_count,
		.length = sizeof(ring->bell_count),
	};
	/* This feature came with IORING_OP_READ, in Linux 5.6. */
	if (!(parameters.features & IORING_FEAT_RW_CUR_POS) ||
	    thread_start(&ring->thread, "io_uring", ring_run, ring) < 0) {
		io_uring_queue_exit(&ring->uring);
		return NULL;
	}
	take_descriptor(&bell);
	return TAKE(ring);
}

void ring_destroy(struct ring *ring)
{
	if (!ring)
		return;
	pthread_mutex_lock(&ring->lock);
	ring->stopping = true;
	pthread_mutex_unlock(&ring->lock);
	eventfd_write(ring->bell.fd, 1);
	pthread_join(ring->thread, NULL);
	io_uring_queue_exit(&ring->uring);
	close(ring->bell.fd);
	free(ring);
}

void ring_submit(struct ring *ring, struct ring_read *read)
{
	AUTO_LOCK(&ring->lock);
	if (list_is_empty(&ring->queue) && !pthread_equal(pthread_self(), ring->thread))
		eventfd_write(ring->bell.fd, 1);
	list_append(&ring->queue, &read->link);
}
