#include "fs/channel.h"

#include <assert.h>
#include <errno.h>
#include <linux/fuse.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/macros.h"
#include "fs/libfuse.h"
#include "fs/process.h"

/*
 * The request that each serving thread has read last. A thread has its slot to itself, from its
 * first read until it ends. There are more slots than threads.
 */
static struct slot {
	_Atomic uint64_t number; /* 0 while the thread waits for the next request */
	_Atomic uint32_t sender;
	atomic_bool is_taken;
} slots[1024];

static pthread_key_t slot_key;
static atomic_bool has_answered_init;

static void release_slot(void *slot)
{
	((struct slot *)slot)->number = 0;
	((struct slot *)slot)->is_taken = false;
}

static struct slot *own_slot(void)
{
	struct slot *slot = pthread_getspecific(slot_key);

	if (slot)
		return slot;
	for (slot = slots; atomic_exchange(&slot->is_taken, true); slot++)
		assert(slot + 1 < slots + ARRAY_SIZE(slots));
	pthread_setspecific(slot_key, slot);
	return slot;
}

static ssize_t read_request(int fd, void *buffer, size_t capacity, UNUSED void *context)
{
	const struct fuse_in_header *header = buffer;
	struct slot *slot = own_slot();

	slot->number = 0;

	ssize_t length = read(fd, buffer, capacity);

	if (length >= (ssize_t)sizeof(*header)) {
		slot->sender = header->pid;
		slot->number = header->unique;
	}
	return length;
}

static ssize_t write_reply(int fd, struct iovec *parts, int count, UNUSED void *context)
{
	const struct fuse_out_header *header = parts[0].iov_base;

	/* The kernel sends nothing else until INIT is answered. A notification has no number. */
	if (!has_answered_init && header->unique && count == 2 &&
	    parts[1].iov_len >= FUSE_COMPAT_22_INIT_OUT_SIZE) {
		((struct fuse_init_out *)parts[1].iov_base)->flags |= FUSE_PARALLEL_DIROPS;
		has_answered_init = true;
	}
	return writev(fd, parts, count);
}

void channel_attach(struct fuse_session *session)
{
	static const struct fuse_custom_io io = {.read = read_request, .writev = write_reply};

	pthread_key_create(&slot_key, release_slot);
	fuse_session_custom_io(session, &io, fuse_session_fd(session));
}

/* The kernel ignores the later of two replies, ours or the handler's. */
void channel_release_killed_readers(struct fuse_session *session)
{
	for (struct slot *slot = slots; slot < slots + ARRAY_SIZE(slots); slot++) {
		struct fuse_out_header reply = {sizeof(reply), -EINTR, slot->number};

		if (reply.unique && process_is_dying(slot->sender) && slot->number == reply.unique)
			write_reply(fuse_session_fd(session),
			            &(struct iovec){&reply, sizeof(reply)}, 1, NULL);
	}
}
