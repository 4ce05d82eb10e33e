#include "base/descriptors.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/cleanup.h"

void descriptors_visit(int lowest, void (*visit)(int fd, void *context), void *context)
{
	int folder = open("/proc/thread-self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct dirent64 entries[16];
	long bytes;

	while ((bytes = syscall(SYS_getdents64, folder, entries, sizeof(entries))) > 0) {
		for (long at = 0; at < bytes;) {
			const struct dirent64 *entry = (void *)((char *)entries + at);
			int fd = (int)strtol(entry->d_name, NULL, 10);

			if (entry->d_name[0] != '.' && fd >= lowest && fd != folder)
				visit(fd, context);
			at += entry->d_reclen;
		}
	}
	close(folder);
}

/* Not by close(): ThreadSanitizer would take a thread's private copy for the others' descriptor. */
static void close_unless_kept(int fd, void *context)
{
	const int *kept = context;

	while (*kept >= 0 && *kept != fd)
		kept++;
	if (*kept < 0)
		syscall(SYS_close, fd);
}

void descriptors_close(int lowest, const int *kept)
{
	descriptors_visit(lowest, close_unless_kept, (void *)kept);
}

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

#define MESSAGE_WITH(rights)                                         \
	(&(struct msghdr){.msg_iov = &(struct iovec){&(char){0}, 1}, \
	                  .msg_iovlen = 1,                           \
	                  .msg_control = &(rights),                  \
	                  .msg_controllen = sizeof(rights)})

int descriptor_send(int socket, int fd)
{
	union rights rights = {.bytes = {0}};

	rights.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(fd)),
	                                 .cmsg_level = SOL_SOCKET,
	                                 .cmsg_type = SCM_RIGHTS};
	memcpy(CMSG_DATA(&rights.header), &fd, sizeof(fd));
	return sendmsg(socket, MESSAGE_WITH(rights), MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int descriptor_receive(int socket)
{
	union rights rights = {.bytes = {0}};
	int fd = -EPIPE;

	if (TEMP_FAILURE_RETRY(recvmsg(socket, MESSAGE_WITH(rights), MSG_CMSG_CLOEXEC)) > 0 &&
	    rights.header.cmsg_type == SCM_RIGHTS)
		memcpy(&fd, CMSG_DATA(&rights.header), sizeof(fd));
	return fd;
}

void descriptors_raise_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}
