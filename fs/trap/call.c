#include "fs/trap/call.h"

#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "fs/dataset.h"

/* No page is smaller, so a read that stays inside one of these fails only as a whole. */
#define SMALLEST_PAGE_BYTES 4096
#define USUAL_PATH_BYTES 256

void call_will_copy(struct call *call, uint64_t bytes)
{
	if (bytes > QUICK_COPY_BYTES || poll(&(struct pollfd){call->listener, POLLIN, 0}, 1, 0) > 0)
		thread_may_wait();
}

bool call_is_waiting(const struct call *call)
{
	return ioctl(call->listener, LISTENER_IS_VALID, &call->stopped.id) == 0;
}

static int note_failure(const struct call *call, int status)
{
	static atomic_bool has_warned;

	if (status == -EACCES && call_is_waiting(call) && !atomic_exchange(&has_warned, true))
		log_warning(
			"process %u does not see the dataset: without FUSE, that takes a process "
			"of the same user that lets its parents read its memory",
			call->stopped.thread);
	return status;
}

/* Docker's profile has long forbidden the quicker calls, but not the file in /proc. */
static int copy(const struct call *call, uint64_t address, const struct iovec *parts, int count,
                bool writes)
{
	struct iovec remote = {(void *)(uintptr_t)address,
	                       0}; /* NOLINT(performance-no-int-to-ptr) */
	pid_t thread = (pid_t)call->stopped.thread;
	char path[32];

	for (int i = 0; i < count; i++)
		remote.iov_len += parts[i].iov_len;

	ssize_t length = (writes ? process_vm_writev : process_vm_readv)(thread, parts, count,
	                                                                 &remote, 1, 0);

	if (length < 0 && (errno == EPERM || errno == ENOSYS)) {
		snprintf(path, sizeof(path), "/proc/%d/mem", (int)thread);

		AUTO_CLOSE int memory = open(path, O_RDWR | O_CLOEXEC);

		if (memory < 0)
			return note_failure(call, -errno);
		length = (writes ? pwritev : preadv)(memory, parts, count, (off_t)address);
	}
	return length == (ssize_t)remote.iov_len ? 0 : -EFAULT;
}

int call_read(const struct call *call, uint64_t address, void *data, size_t length)
{
	return copy(call, address, &(struct iovec){data, length}, 1, false);
}

int call_read_path(const struct call *call, uint64_t address, char path[PATH_MAX])
{
	for (size_t done = 0, length; done < PATH_MAX; done += length) {
		length = MIN(SMALLEST_PAGE_BYTES - (address + done) % SMALLEST_PAGE_BYTES,
		             done ? PATH_MAX - done : USUAL_PATH_BYTES);

		int status = call_read(call, address + done, path + done, length);

		if (status < 0 || memchr(path + done, '\0', length))
			return status;
	}
	return -ENAMETOOLONG;
}

int call_write_parts(const struct call *call, uint64_t address, const struct iovec *parts,
                     int count)
{
	return call_is_waiting(call) ? copy(call, address, parts, count, true) : -EINTR;
}

int call_write(const struct call *call, uint64_t address, const void *data, size_t length)
{
	return call_write_parts(call, address, &(struct iovec){(void *)data, length}, 1);
}

struct proc_path call_descriptor(const struct call *call, int fd)
{
	struct proc_path path;

	if (fd == AT_FDCWD)
		snprintf(path.text, sizeof(path.text), "/proc/%u/cwd", call->stopped.thread);
	else
		snprintf(path.text, sizeof(path.text), "/proc/%u/fd/%d", call->stopped.thread, fd);
	return path;
}

int call_read_link(const struct call *call, int fd, char text[PATH_MAX])
{
	ssize_t length = readlink(call_descriptor(call, fd).text, text, PATH_MAX - 1);

	if (length < 0)
		return note_failure(call, -errno);
	text[length] = '\0';
	return 0;
}

static int64_t descriptor_field(const struct call *call, int fd, const char *label, int base)
{
	AUTO_FREE char *text = NULL;
	char path[48];

	snprintf(path, sizeof(path), "/proc/%u/fdinfo/%d", call->stopped.thread, fd);

	const char *line = text_read_file(path, &text, NULL) == 0 ? strstr(text, label) : NULL;

	return line ? strtoll(line + strlen(label), NULL, base) : -EBADF;
}

int64_t call_tell(const struct call *call, int fd)
{
	return descriptor_field(call, fd, "pos:", 10);
}

static int add_descriptor(const struct call *call, int source, int number, bool closes_on_exec,
                          uint32_t flags)
{
	struct notification_descriptor added = {
		.id = call->stopped.id,
		.flags = flags | (number < 0 ? 0 : DESCRIPTOR_AT_NUMBER),
		.source = source,
		.number = MAX(number, 0),
		.open_flags = closes_on_exec ? O_CLOEXEC : 0,
	};
	int fd = ioctl(call->listener, LISTENER_ADD_DESCRIPTOR, &added);

	/* EBADF is a number past the process's limit. */
	return fd >= 0 ? fd : errno == EBADF ? -EMFILE : -errno;
}

int call_replace(const struct call *call, int fd, int source)
{
	int64_t flags = descriptor_field(call, fd, "flags:", 8);
	int status =
		flags < 0 ? (int)flags : add_descriptor(call, source, fd, flags & O_CLOEXEC, 0);

	return MIN(status, 0);
}

int64_t call_give(const struct call *call, int source, int number, bool closes_on_exec)
{
	int fd = add_descriptor(call, source, number, closes_on_exec, DESCRIPTOR_AS_REPLY);

	if (fd == -EINVAL)
		return add_descriptor(call, source, number, closes_on_exec, 0);
	return fd < 0 ? fd : CALL_ANSWERED;
}

bool call_answer(const struct call *call, int64_t result)
{
	struct notification_reply reply = {.id = call->stopped.id};

	if (result == CALL_CONTINUE)
		reply.flags = REPLY_CONTINUE;
	else if (result < 0)
		reply.error = (int32_t)result;
	else
		reply.value = result;
	return ioctl(call->listener, LISTENER_REPLY, &reply) == 0;
}

/*
 * A thread begins its wait open to signals, and one that comes together with our answer can make it
 * drop that. Woken once, here for a descriptor that cannot be added, it goes on deaf to them.
 */
bool call_answer_surely(const struct call *call, int64_t result)
{
	add_descriptor(call, call->listener, INT_MAX, false, 0);
	return call_answer(call, result);
}
