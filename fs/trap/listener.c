/*
 * The supervisor's threads. One at a time waits for calls, since the kernel would wake all that do.
 * It answers quick calls itself, and hands the waiting over before any other.
 */
#include <poll.h>
#include <sys/socket.h>

#include "base/workers.h"
#include "fs/trap/call_table.h"
#include "fs/trap/trap.h"

/* A call that waits for storage holds one. */
#define MAX_THREADS 1024
#define LONE_CALLS 64

static struct {
	int fd;
	struct workers *workers;
	struct job job;
	void (*welcome)(int socket);

	/* The waiting thread's. */
	uint32_t last_thread;
	uint64_t streak;
} listener;

static void take_calls(struct job *job);

static void hand_over(void)
{
	workers_post(listener.workers, &listener.job, take_calls);
}

static void connect_caller(struct call *call)
{
	int ends[2] = {-1, -1};
	int64_t result = call_read(call, call->stopped.data.args[2], &(char){0}, 1);

	thread_may_wait();
	if (result == 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		result = -errno;
	if (result == 0)
		result = call_give(call, ends[1], -1, true);
	if (result != CALL_ANSWERED)
		call_answer(call, result);
	close(ends[1]);
	if (ends[0] >= 0)
		listener.welcome(ends[0]);
}

static bool has_callers(void)
{
	struct pollfd event = {.fd = listener.fd};

	return poll(&event, 1, 0) == 0;
}

/*
 * A lone caller sleeps while we work, so to wake another processor would only cost time. But the
 * kernel would then also draw several callers on to one processor.
 */
static void choose_processor(uint32_t thread)
{
	bool was_lone = listener.streak >= LONE_CALLS;

	listener.streak = thread == listener.last_thread ? listener.streak + 1 : 0;
	listener.last_thread = thread;
	if (was_lone != (listener.streak >= LONE_CALLS))
		ioctl(listener.fd, LISTENER_SET_FLAGS, was_lone ? 0 : LISTENER_SAME_CPU);
}

static void take_calls(UNUSED struct job *job)
{
	for (;;) {
		struct call call = {.listener = listener.fd};
		const struct seccomp_data *data = &call.stopped.data;

		thread_set_hand_over(hand_over);
		if (ioctl(listener.fd, LISTENER_RECEIVE, &call.stopped) < 0) {
			if (!has_callers())
				return;
		} else if (data->nr == SYS_ioctl && (int)data->args[0] == NO_DESCRIPTOR) {
			connect_caller(&call);
		} else {
			choose_processor(call.stopped.thread);
			call_table_serve(&call);
		}
		if (thread_has_handed_over())
			return;
	}
}

int trap_listen(int fd, void (*welcome)(int socket))
{
	int status = workers_create(MAX_THREADS, &listener.workers);

	listener.fd = fd;
	listener.welcome = welcome;
	if (status == 0)
		hand_over();
	return status;
}
