/*
 * The kernel wakes a thread for a request whenever one is asleep on the device, even if a busy one
 * is about to come back for it. So only as many threads are *receivers* as the load needs.
 * One that has to wait gives up its place, and if it was the last, has a spare take it.
 */
#include "fs/fuse/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/thread.h"
#include "fs/fuse/libfuse.h"
#include "fs/process.h"

/* A waiting read holds a thread, and there must be one left for the reads that need not wait. */
#define MAX_THREADS 320
#define MAX_RECEIVERS 16
#define MAX_SPARES 16
/* The kernel refuses a buffer that could not hold the largest write. */
#define REQUEST_BYTES (MAX_READ_BYTES + 4 * KIB)

struct worker {
	pthread_t thread; /* these three are written under the lock */
	bool is_running;
	atomic_bool is_receiver;
	void *buffer;
	_Atomic uint64_t start_ns; /* of the request that it serves, or 0 */
	_Atomic uint64_t busy_ns;  /* as a receiver, since the last review */
	_Atomic uint64_t request;  /* 0 unless it serves one that may be broken off */
	_Atomic uint32_t sender;
};

static struct {
	struct fuse_session *session;
	int fd, ended;
	bool any_may_wait;
	atomic_int status;
	atomic_bool is_stopping;
	uint64_t reviewed_ns;
	sem_t vacancy; /* a spare takes one that has been counted among the receivers */

	pthread_mutex_t lock;
	int receiver_count, wanted_count, spare_count;
	struct worker workers[MAX_THREADS];
} channel;

static _Thread_local struct worker *self;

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

static void *serve(void *worker);

static int add_worker(void)
{
	struct worker *worker = channel.workers;

	while (worker < channel.workers + MAX_THREADS && worker->is_running)
		worker++;
	if (worker == channel.workers + MAX_THREADS || channel.is_stopping)
		return -EAGAIN;
	worker->buffer = malloc(REQUEST_BYTES);
	worker->is_receiver = true;

	int status = worker->buffer ? pthread_create(&worker->thread, NULL, serve, worker) : ENOMEM;

	worker->is_receiver = worker->is_running = status == 0;
	if (worker->is_running)
		return -pthread_detach(worker->thread);
	free(worker->buffer);
	return -status;
}

/* Under the lock. A place that stays empty is taken by the next thread to finish its request. */
static int recruit(int least_count)
{
	for (int status; channel.receiver_count < least_count; channel.receiver_count++) {
		if (channel.spare_count > 0) {
			channel.spare_count--;
			sem_post(&channel.vacancy);
		} else if ((status = add_worker()) < 0) {
			return status;
		}
	}
	return 0;
}

static void relieve(struct worker *worker)
{
	AUTO_LOCK(&channel.lock);
	channel.receiver_count -= atomic_exchange(&worker->is_receiver, false);
	recruit(1);
}

static void hand_over(void)
{
	relieve(self);
}

/* False if the thread is to end. */
static bool become_receiver(struct worker *worker)
{
	pthread_mutex_lock(&channel.lock);
	bool has_place = channel.receiver_count < channel.wanted_count;
	bool is_spare = !has_place && channel.spare_count < MAX_SPARES;

	channel.receiver_count += has_place;
	channel.spare_count += is_spare;
	pthread_mutex_unlock(&channel.lock);
	while (is_spare && !has_place && !channel.is_stopping)
		has_place = sem_wait(&channel.vacancy) == 0;

	AUTO_LOCK(&channel.lock);
	worker->is_receiver = has_place;
	return has_place;
}

/* False if the thread is to end. */
static bool serve_one(struct worker *worker)
{
	const struct fuse_in_header *header = worker->buffer;
	ssize_t length = read(channel.fd, worker->buffer, REQUEST_BYTES);

	if (length < 0 && (errno == EINTR || errno == EAGAIN || errno == ENOENT))
		return true;
	if (length < 0) {
		if (errno != ENODEV) {
			channel.status = -errno;
			/* A push may wait for a read, and has to end before we can. */
			relieve(worker);
		}
		eventfd_write(channel.ended, 1);
		return false;
	}
	worker->start_ns = clock_now_ns();
	worker->sender = header->pid;
	worker->request = changes_nothing(header) ? header->unique : 0;
	thread_set_hand_over(hand_over);
	/* Those two come in floods, and wait at most for one change to a local folder. */
	if (channel.any_may_wait && header->opcode != FUSE_FORGET &&
	    header->opcode != FUSE_BATCH_FORGET)
		thread_may_wait();
	handle(worker->buffer, length);
	worker->request = 0;

	uint64_t start_ns = atomic_exchange(&worker->start_ns, 0);

	if (!worker->is_receiver)
		return become_receiver(worker);
	worker->busy_ns += clock_now_ns() - start_ns;
	return true;
}

static void *serve(void *worker)
{
	self = worker;
	while (!channel.is_stopping && serve_one(self))
		;
	free(self->buffer);
	AUTO_LOCK(&channel.lock);
	self->is_receiver = self->is_running = false;
	return NULL;
}

int channel_start(int ended, bool any_may_wait)
{
	AUTO_LOCK(&channel.lock);
	channel.ended = ended;
	channel.any_may_wait = any_may_wait;
	channel.wanted_count = 1;
	channel.reviewed_ns = clock_now_ns();
	sem_init(&channel.vacancy, 0, 0);
	return recruit(1);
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

/*
 * The kernel reports only the first signal that a waiting thread gets, and the fatal one may be the
 * second. It ignores the later of two replies, ours or the handler's.
 */
static void release_if_killed(const struct worker *worker)
{
	struct fuse_out_header reply = {sizeof(reply), -EINTR, worker->request};

	if (reply.unique && process_is_dying(worker->sender) && worker->request == reply.unique)
		(void)!write(channel.fd, &reply, sizeof(reply));
}

/* Enough that each is idle half of the time, while they leave the readers half the processors. */
static void set_wanted_count(double busy_threads)
{
	int most = CLAMP(thread_processors() / 2, 1, MAX_RECEIVERS);
	int needed = MIN(1 + (int)(2 * busy_threads), most);

	AUTO_LOCK(&channel.lock);
	/* If each request is handed over, it is cheaper that the kernel wakes the next thread. */
	channel.wanted_count = channel.any_may_wait ? MAX_RECEIVERS : needed;
	for (struct worker *worker = channel.workers; worker < channel.workers + MAX_THREADS &&
	                                              channel.receiver_count > channel.wanted_count;
	     worker++)
		channel.receiver_count -= atomic_exchange(&worker->is_receiver, false);
	recruit(needed);
}

void channel_review(void)
{
	uint64_t now_ns = clock_now_ns(), busy_ns = 0;

	for (struct worker *worker = channel.workers; worker < channel.workers + MAX_THREADS;
	     worker++) {
		uint64_t start_ns = worker->start_ns;

		/* It is held up by what nobody foresaw, such as the kernel's search for memory. */
		if (start_ns && start_ns < channel.reviewed_ns)
			relieve(worker);
		busy_ns += atomic_exchange(&worker->busy_ns, 0);
		release_if_killed(worker);
	}
	set_wanted_count((double)busy_ns / (double)(now_ns - channel.reviewed_ns));
	channel.reviewed_ns = now_ns;
}
