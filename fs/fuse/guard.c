#include "fs/fuse/guard.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/descriptors.h"

/* The kernel refuses a buffer that could not hold the largest write. */
#define REQUEST_BYTES (2 * MIB)

struct guard {
	pid_t process;
	int session_fd;
	int clone_fd; /* the same connection, without the requests that the daemon has taken */
	/* Pipes that nobody writes to. Each closes with the last thread that has it. */
	int while_serving[2];
	int while_notifying[2];
};

static void refuse_requests(int fd, int until_closed)
{
	static union {
		struct fuse_in_header header;
		char bytes[REQUEST_BYTES];
	} request;
	struct pollfd events[] = {{.fd = fd, .events = POLLIN}, {.fd = until_closed}};

	while (poll(events, ARRAY_SIZE(events), -1) > 0 && !events[1].revents) {
		ssize_t length = read(fd, &request, sizeof(request));
		struct fuse_out_header reply = {sizeof(reply), -ENOTCONN, request.header.unique};

		/* It is no failure if a request expects no reply, or its reader has gone. */
		if ((length < 0 || write(fd, &reply, sizeof(reply)) < 0) && errno == ENODEV)
			return;
	}
}

/* Forked from a process with threads, so it makes only system calls. */
static _Noreturn void stand_guard(const struct guard *guard)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	prctl(PR_SET_NAME, "mount guard");
	descriptors_close(0, (int[]){guard->clone_fd, guard->while_serving[0],
	                             guard->while_notifying[0], -1});
	if (chdir("/") == 0 && poll(&(struct pollfd){.fd = guard->while_serving[0]}, 1, -1) > 0)
		refuse_requests(guard->clone_fd, guard->while_notifying[0]);
	_exit(0);
}

struct guard *guard_start(int session_fd)
{
	struct guard *guard = malloc(sizeof(*guard));

	if (!guard)
		return NULL;
	*guard = (struct guard){
		.session_fd = session_fd,
		.clone_fd = open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC),
		.while_serving = {-1, -1},
		.while_notifying = {-1, -1},
	};
	if (ioctl(guard->clone_fd, FUSE_DEV_IOC_CLONE, &session_fd) < 0 ||
	    pipe2(guard->while_serving, O_CLOEXEC) < 0 ||
	    pipe2(guard->while_notifying, O_CLOEXEC) < 0 || (guard->process = fork()) < 0) {
		guard_stop(guard);
		return NULL;
	}
	if (guard->process == 0)
		stand_guard(guard);
	return guard;
}

void guard_isolate_thread(const struct guard *guard)
{
	if (!guard || unshare(CLONE_FILES) < 0)
		return;
	dup2(guard->clone_fd, guard->session_fd);
	descriptors_close(0, (int[]){guard->session_fd, guard->while_notifying[1], -1});
}

void guard_stop(struct guard *guard)
{
	if (!guard)
		return;
	if (guard->process > 0 && kill(guard->process, SIGKILL) == 0)
		waitpid(guard->process, NULL, 0);
	cleanup_descriptor(&guard->clone_fd);
	for (int end = 0; end < 2; end++) {
		cleanup_descriptor(&guard->while_serving[end]);
		cleanup_descriptor(&guard->while_notifying[end]);
	}
	free(guard);
}
