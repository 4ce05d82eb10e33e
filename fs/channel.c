#include "fs/channel.h"

#include <linux/fuse.h>

#include "fs/server.h"

/* The handler's own answer, when it comes, is ignored by the kernel. */
static void release_if_dying(struct channel *channel, int fd, uint64_t number)
{
	struct fuse_out_header reply = {sizeof(reply), -EINTR, number};

	for (size_t i = 0; i < ARRAY_SIZE(channel->slots); i++)
		if (channel->slots[i].number == number &&
		    process_is_dying(channel->slots[i].sender) &&
		    write(fd, &reply, sizeof(reply)) > 0)
			return;
}

static ssize_t read_request(int fd, void *buffer, size_t capacity, void *server)
{
	static _Thread_local unsigned slot;
	struct channel *channel = &((struct server *)server)->channel;
	const struct fuse_in_header *header = buffer;
	ssize_t length = read(fd, buffer, capacity);

	if (length < (ssize_t)sizeof(*header))
		return length;
	if (header->opcode == FUSE_INTERRUPT)
		release_if_dying(channel, fd,
		                 ((const struct fuse_interrupt_in *)(header + 1))->unique);
	if (!slot)
		slot = 1 + channel->slots_taken++ % (ARRAY_SIZE(channel->slots) - 1);
	channel->slots[slot].sender = header->pid;
	channel->slots[slot].number = header->unique;
	return length;
}

static ssize_t write_reply(int fd, struct iovec *parts, int count, void *server)
{
	struct channel *channel = &((struct server *)server)->channel;
	const struct fuse_out_header *header = parts[0].iov_base;

	/* The kernel sends nothing else until INIT is answered. A notification has no number. */
	if (!channel->has_answered_init && header->unique && count == 2 &&
	    parts[1].iov_len >= FUSE_COMPAT_22_INIT_OUT_SIZE) {
		((struct fuse_init_out *)parts[1].iov_base)->flags |= FUSE_PARALLEL_DIROPS;
		channel->has_answered_init = true;
	}
	return writev(fd, parts, count);
}

void channel_attach(struct fuse_session *session)
{
	static const struct fuse_custom_io io = {.read = read_request, .writev = write_reply};

	fuse_session_custom_io(session, &io, fuse_session_fd(session));
}
