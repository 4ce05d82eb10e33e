#include "fs/control.h"

#include <fcntl.h>
#include <string.h>
#include <sys/vfs.h>

#include "base/cleanup.h"

/* FUSE_SUPER_MAGIC, which the kernel's headers have only from 5.17. */
#define FUSE_TYPE 0x65735546

struct control_message control_hint(enum hint_kind kind, uint64_t loader, const void *body,
                                    size_t length)
{
	const struct hint_header header = {HINT_VERSION, kind, loader};
	struct control_message message = {CONTROL_HINT, .length = sizeof(header) + length};

	assert(length <= HINT_BODY_BYTES);
	memcpy(mempcpy(message.payload, &header, sizeof(header)), body, length);
	return message;
}

int control_open(const char *path, struct error *error)
{
	struct control_message message = {.command = CONTROL_IDENTIFY};
	struct statfs file_system;
	int status = statfs(path, &file_system);

	if (status < 0 && errno == ENOTCONN)
		return error_say(error, -ENOTCONN,
		                 "the daemon that served %s has ended; mount or unmount it", path);
	if (status < 0)
		return error_set(error, -errno, "cannot open %s", path);

	/* Our ioctl's number may mean something else to another file system or to a device. */
	if (file_system.f_type != FUSE_TYPE)
		return error_say(error, -ENOTTY, "%s is not on a stridefs mount", path);

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0)
		return error_set(error, -errno, "cannot open %s", path);
	if (ioctl(fd, CONTROL_IOCTL, &message) < 0 || message.length != sizeof(uint32_t))
		return error_say(error, -ENOTTY, "%s is not on a stridefs mount", path);
	return take_descriptor(&fd);
}

int control_call(int fd, struct control_message *message, struct error *error)
{
	if (ioctl(fd, CONTROL_IOCTL, message) < 0)
		return error_set(error, -errno, "the mount does not answer");
	if (message->length > sizeof(message->payload))
		return error_say(error, -EPROTO, "the mount's answer makes no sense");
	return 0;
}

int control_call_at(const char *path, struct control_message *message, struct error *error)
{
	AUTO_CLOSE int fd = control_open(path, error);

	return fd < 0 ? fd : control_call(fd, message, error);
}

int control_ask(int fd, struct control_message *message, void *reply, size_t length,
                struct error *error)
{
	int status = control_call(fd, message, error);

	if (status == -EOPNOTSUPP || (status == 0 && message->length != length))
		return error_say(error, -EPROTO, "the mount runs another version of stridefs");
	if (status == 0)
		memcpy(reply, message->payload, length);
	return status;
}
