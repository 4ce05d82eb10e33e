#include "fs/control.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/cleanup.h"

struct control_message control_hint(enum hint_kind kind, uint64_t loader, const void *body,
                                    size_t length)
{
	const struct hint_header header = {HINT_VERSION, kind, loader};
	struct control_message message = {CONTROL_HINT, .length = sizeof(header) + length};

	assert(length <= HINT_BODY_BYTES);
	memcpy(mempcpy(message.payload, &header, sizeof(header)), body, length);
	return message;
}

bool control_address(const char *folder, struct sockaddr_un *address)
{
	struct stat attributes;

	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	return stat(folder, &attributes) == 0 &&
	       snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "stridefs/%ju/%ju",
	                (uintmax_t)attributes.st_dev, (uintmax_t)attributes.st_ino) > 0;
}

pid_t control_peer(int socket)
{
	struct ucred peer;

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0)
		return -errno;
	return peer.uid == geteuid() || peer.uid == 0 || geteuid() == 0 ? peer.pid : -EACCES;
}

/* Gives the status that comes back. */
static int send_request(int socket, const void *request, size_t length)
{
	int status;

	if (send(socket, request, length, MSG_NOSIGNAL) < 0 ||
	    TEMP_FAILURE_RETRY(recv(socket, &status, sizeof(status), 0)) != sizeof(status))
		return -ENOTCONN;
	return status;
}

/* Tries each folder on the way to @path, which may itself exist only for the job. */
static int open_socket(const char *path)
{
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	AUTO_FREE char *folder = strdup(path);
	struct sockaddr_un address;

	for (size_t end = strlen(path); folder && end > 0; folder[--end] = '\0') {
		if ((path[end] && path[end] != '/') || !control_address(folder, &address) ||
		    connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
			continue;

		int status = control_peer(fd) < 0
		                     ? -EACCES
		                     : send_request(fd, path + end, strlen(path + end) + 1);

		return status < 0 ? status : take_descriptor(&fd);
	}
	return -ENOTTY;
}

static int open_file(const char *path, struct error *error)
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
	if (file_system.f_type != FILE_SYSTEM_TYPE)
		return error_say(error, -ENOTTY, "%s is not on a stridefs mount", path);

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0)
		return error_set(error, -errno, "cannot open %s", path);
	if (ioctl(fd, CONTROL_IOCTL, &message) < 0 || message.length != sizeof(uint32_t))
		return error_say(error, -ENOTTY, "%s is not on a stridefs mount", path);
	return take_descriptor(&fd);
}

int control_open(const char *path, struct error *error)
{
	int fd = open_file(path, error);
	int socket = fd == -ENOTTY || fd == -ENOENT ? open_socket(path) : -ENOTTY;

	if (socket == -ENOTTY)
		return fd;
	return socket < 0 ? error_set(error, socket, "cannot open %s", path) : socket;
}

static int exchange(int fd, struct control_message *message)
{
	if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &(int){0}, &(socklen_t){sizeof(int)}) < 0)
		return ioctl(fd, CONTROL_IOCTL, message) < 0 ? -errno : 0;

	int status = send_request(fd, message, sizeof(*message));

	if (status == 0 && TEMP_FAILURE_RETRY(recv(fd, message, sizeof(*message), 0)) <= 0)
		return -ENOTCONN;
	return status;
}

int control_call(int fd, struct control_message *message, struct error *error)
{
	int status = exchange(fd, message);

	if (status < 0)
		return error_set(error, status, "the mount does not answer");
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
