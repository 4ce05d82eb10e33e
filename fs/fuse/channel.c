#include "fs/fuse/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "base/cleanup.h"
#include "fs/fuse/libfuse.h"
#include "fs/process.h"

/* A waiting read holds a thread, and there must be one left for the reads that need not wait. */
#define MAX_THREADS 320
#define MAX_IDLE_THREADS 16
/* The kernel refuses a buffer that could not hold the largest write. */
#define REQUEST_BYTES (MAX_READ_BYTES + 4 * KIB)

struct worker {
	pthread_t thread; /* these two under the lock */
	bool is_running;
	void *buffer;
	_Atomic uint64_t request; /* 0 unless it serves one that may be broken off */
	_Atomic uint32_t sender;
};

static struct {
	struct fuse_session *session;
	int fd, ended;
	atomic_int idle_count, status;
	atomic_bool is_stopping;
	pthread_mutex_t lock;
	struct worker workers[MAX_THREADS];
} channel;

static void handle(void *request, size_t length)
{
	fuse_session_process_buf(channel.session,
	                         &(struct fuse_buf){.size = length, .mem = request});
}

/* libfuse writes its reply into a pipe that stands in for the device, so that we can add to it. */
int channel_open(struct fuse_session *session)
{
	int fd = fuse_session_fd(session), ends[2];
	AUTO_CLOSE int device = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	AUTO_FREE void *request = malloc(REQUEST_BYTES);
	ssize_t length = request ? TEMP_FAILURE_RETRY(read(device, request, REQUEST_BYTES)) : -1;
	struct {
		struct fuse_out_header header;
		struct fuse_init_out init;
	} reply = {0};

	if (length < 0 || pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return -errno;
	channel.session = session;
	channel.fd = fd;
	dup3(ends[1], fd, O_CLOEXEC);
	handle(request, length);
	dup3(device, fd, O_CLOEXEC);
	length = read(ends[0], &reply, sizeof(reply));
	close(ends[0]);
	close(ends[1]);
	reply.init.flags |= FUSE_PARALLEL_DIROPS;
	return length < 0 || write(fd, &reply, length) < 0 ? -errno : reply.header.error;
}

static int add_worker(void);

/* Of any other, the kernel would remember that it had failed, while the change went ahead. */
static bool changes_nothing(const struct fuse_in_header *header)
{
	switch (header->opcode) {
	case FUSE_OPEN:
		return !(((const struct fuse_open_in *)(header + 1))->flags & O_TRUNC);
	case FUSE_READ:
	case FUSE_LOOKUP:
	case FUSE_GETATTR:
	case FUSE_ACCESS:
	case FUSE_READLINK:
	case FUSE_READDIR:
	case FUSE_READDIRPLUS:
	case FUSE_IOCTL:
		return true;
	default:
		return false;
	}
}

/* False if the thread is to end. */
static bool serve_one(struct worker *worker)
{
	const struct fuse_in_header *header = worker->buffer;
	ssize_t length = read(channel.fd, worker->buffer, REQUEST_BYTES);

	if (length < 0 && (errno == EINTR || errno == EAGAIN || errno == ENOENT))
		return true;
	if (length < 0) {
		if (errno != ENODEV)
			channel.status = -errno;
		eventfd_write(channel.ended, 1);
		return false;
	}
	/* These come in floods, and never wait. */
	if (header->opcode == FUSE_FORGET || header->opcode == FUSE_BATCH_FORGET) {
		handle(worker->buffer, length);
		return true;
	}
	if (--channel.idle_count == 0)
		add_worker();
	worker->sender = header->pid;
	worker->request = changes_nothing(header) ? header->unique : 0;
	handle(worker->buffer, length);
	worker->request = 0;
	if (channel.idle_count >= MAX_IDLE_THREADS)
		return false;
	channel.idle_count++;
	return true;
}

static void *serve(void *argument)
{
	struct worker *worker = argument;

	while (!channel.is_stopping && serve_one(worker))
		;
	free(worker->buffer);
	AUTO_LOCK(&channel.lock);
	worker->is_running = false;
	return NULL;
}

static int add_worker(void)
{
	AUTO_LOCK(&channel.lock);
	struct worker *worker = channel.workers;

	while (worker < channel.workers + MAX_THREADS && worker->is_running)
		worker++;
	if (worker == channel.workers + MAX_THREADS || channel.is_stopping)
		return -EAGAIN;
	worker->buffer = malloc(REQUEST_BYTES);
	channel.idle_count++;

	int status = worker->buffer ? pthread_create(&worker->thread, NULL, serve, worker) : ENOMEM;

	worker->is_running = status == 0;
	if (worker->is_running)
		return -pthread_detach(worker->thread);
	channel.idle_count--;
	free(worker->buffer);
	return -status;
}

int channel_start(int ended)
{
	channel.ended = ended;
	return add_worker();
}

static bool wake_workers(void)
{
	AUTO_LOCK(&channel.lock);
	bool any = false;

	for (struct worker *worker = channel.workers; worker < channel.workers + MAX_THREADS;
	     worker++)
		any |= worker->is_running && pthread_kill(worker->thread, CHANNEL_WAKE_SIGNAL) == 0;
	return any;
}

int channel_stop(void)
{
	channel.is_stopping = true;
	while (wake_workers())
		usleep(1000);
	return channel.status;
}

/* The kernel ignores the later of two replies, ours or the handler's. */
void channel_release_killed_readers(void)
{
	for (struct worker *worker = channel.workers; worker < channel.workers + MAX_THREADS;
	     worker++) {
		struct fuse_out_header reply = {sizeof(reply), -EINTR, worker->request};

		if (reply.unique && process_is_dying(worker->sender) &&
		    worker->request == reply.unique &&
		    write(channel.fd, &reply, sizeof(reply)) < 0 && errno == ENODEV)
			return;
	}
}
