/* Shows one file through FUSE with the timing of slower storage. */
#define FUSE_USE_VERSION 35

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/io.h"
#include "cache/replay/storage_model.h"

#define USAGE                                                                                 \
	"usage: storage-model hard-disk|network|none BACKING_FILE MOUNT_FILE [START END]\n\n" \
	"Serves until SIGTERM. Requests that touch the bytes from START to END give EIO.\n"   \
	"The extended attribute user.counters holds the counters as JSON.\n"
#define MAX_IN_FLIGHT 1024
#define FOREVER_S 1e9

struct model {
	int backing_fd;
	uint64_t bad_start;
	uint64_t bad_end;
	struct storage_model timing;
	struct model_request *in_service;
	uint64_t in_flight;
	uint64_t most_in_flight;
	uint64_t late_ns; /* summed over the replies: large when the machine is too busy */
};

struct transfer {
	struct model_request request;
	fuse_req_t call;
	bool is_write;
	int error;
};

static void transfer_begin(fuse_req_t call, uint64_t offset, size_t length, const char *written)
{
	struct model *model = fuse_req_userdata(call);
	struct transfer *transfer = malloc(sizeof(*transfer));

	if (!transfer) {
		fuse_reply_err(call, ENOMEM);
		return;
	}
	*transfer = (struct transfer){
		.request = {.offset = offset, .length = length, .arrival_ns = clock_now_ns()},
		.call = call,
		.is_write = written,
	};
	if (offset < model->bad_end && offset + length > model->bad_start)
		transfer->error = EIO;
	else if (written)
		transfer->error = -io_write_at(model->backing_fd, written, length, offset);
	else /* The real disk does its work while the modelled one does. */
		posix_fadvise(model->backing_fd, (off_t)offset, (off_t)length, POSIX_FADV_WILLNEED);

	storage_model_submit(&model->timing, &transfer->request);
	model->in_flight++;
	model->most_in_flight = MAX(model->most_in_flight, model->in_flight);
}

static void transfer_finish(struct model *model, struct model_request *request)
{
	AUTO_FREE struct transfer *transfer = CONTAINER_OF(request, struct transfer, request);
	struct fuse_bufvec source = FUSE_BUFVEC_INIT(request->length);

	source.buf[0].flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK;
	source.buf[0].fd = model->backing_fd;
	source.buf[0].pos = (off_t)request->offset;

	if (transfer->error)
		fuse_reply_err(transfer->call, transfer->error);
	else if (transfer->is_write)
		fuse_reply_write(transfer->call, request->length);
	else
		fuse_reply_data(transfer->call, &source, 0);
	model->in_flight--;
	model->late_ns += clock_now_ns() - request->due_ns;
}

static void on_init(UNUSED void *model, struct fuse_conn_info *connection)
{
	connection->want |= connection->capable & (FUSE_CAP_ASYNC_DIO | FUSE_CAP_SPLICE_WRITE);
	connection->want &= ~FUSE_CAP_AUTO_INVAL_DATA;
	connection->max_background = MAX_IN_FLIGHT;
	connection->congestion_threshold = MAX_IN_FLIGHT;
}

static void on_getattr(fuse_req_t call, UNUSED fuse_ino_t inode, UNUSED struct fuse_file_info *file)
{
	const struct model *model = fuse_req_userdata(call);
	struct stat status;

	if (fstat(model->backing_fd, &status) < 0)
		fuse_reply_err(call, errno);
	else
		fuse_reply_attr(call, &status, FOREVER_S);
}

static void on_open(fuse_req_t call, UNUSED fuse_ino_t inode, struct fuse_file_info *file)
{
	file->keep_cache = true;
	fuse_reply_open(call, file);
}

static void on_read(fuse_req_t call, UNUSED fuse_ino_t inode, size_t length, off_t offset,
                    UNUSED struct fuse_file_info *file)
{
	transfer_begin(call, offset, length, NULL);
}

static void on_write(fuse_req_t call, UNUSED fuse_ino_t inode, const char *data, size_t length,
                     off_t offset, UNUSED struct fuse_file_info *file)
{
	transfer_begin(call, offset, length, data);
}

static void on_getxattr(fuse_req_t call, UNUSED fuse_ino_t inode, const char *name, size_t room)
{
	const struct model *model = fuse_req_userdata(call);
	const struct storage_model *timing = &model->timing;
	char text[256];
	size_t length = snprintf(text, sizeof(text),
	                         "{\"requests\": %" PRIu64 ", \"seeks\": %" PRIu64
	                         ", \"bytes\": %" PRIu64 ", \"busy_ns\": %" PRIu64
	                         ", \"late_ns\": %" PRIu64 ", \"most_in_flight\": %" PRIu64 "}",
	                         timing->requests, timing->seeks, timing->bytes, timing->busy_ns,
	                         model->late_ns, model->most_in_flight);

	if (strcmp(name, "user.counters") != 0)
		fuse_reply_err(call, ENODATA);
	else if (room == 0)
		fuse_reply_xattr(call, length);
	else if (room < length)
		fuse_reply_err(call, ERANGE);
	else
		fuse_reply_buf(call, text, length);
}

static const struct fuse_lowlevel_ops operations = {
	.init = on_init,
	.getattr = on_getattr,
	.open = on_open,
	.read = on_read,
	.write = on_write,
	.getxattr = on_getxattr,
};

/* True if the kernel has a request for us before the one in service is due. */
static bool await_request(const struct model *model, struct fuse_session *session)
{
	struct pollfd kernel = {.fd = fuse_session_fd(session), .events = POLLIN};
	uint64_t now_ns = clock_now_ns();
	uint64_t until_ns = model->in_service ? model->in_service->due_ns : now_ns + NS_PER_S;
	uint64_t wait_ns = until_ns > now_ns ? until_ns - now_ns : 0;
	struct timespec timeout = {wait_ns / NS_PER_S, wait_ns % NS_PER_S};

	return ppoll(&kernel, 1, &timeout, NULL) > 0;
}

static void serve(struct model *model, struct fuse_session *session)
{
	struct fuse_buf buffer = {0};

	while (!fuse_session_exited(session)) {
		if (await_request(model, session)) {
			if (fuse_session_receive_buf(session, &buffer) > 0)
				fuse_session_process_buf(session, &buffer);
		} else if (model->in_service && model->in_service->due_ns <= clock_now_ns()) {
			transfer_finish(model, TAKE(model->in_service));
		}
		if (!model->in_service)
			model->in_service = storage_model_start_next(&model->timing);
	}
	free(buffer.mem);
}

/* A device does not queue for a processor. Without the right to this, replies are only later. */
static void become_punctual(void)
{
	sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
	prctl(PR_SET_TIMERSLACK, 1);
}

static bool parse_arguments(struct model *model, int count, char **arguments)
{
	static const char *const kinds[] = {
		[STORAGE_INSTANT] = "none",
		[STORAGE_HARD_DISK] = "hard-disk",
		[STORAGE_NETWORK] = "network",
		[STORAGE_FAR_NETWORK] = "far-network",
	};

	if (count != 4 && count != 6)
		return false;
	if (count == 6) {
		model->bad_start = strtoull(arguments[4], NULL, 10);
		model->bad_end = strtoull(arguments[5], NULL, 10);
	}
	for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++) {
		if (kinds[kind] && strcmp(arguments[1], kinds[kind]) == 0) {
			storage_model_init(&model->timing, kind);
			return true;
		}
	}
	return false;
}

int main(int count, char **arguments)
{
	struct fuse_args options = FUSE_ARGS_INIT(1, arguments);
	static struct model model;

	if (!parse_arguments(&model, count, arguments)) {
		fputs(USAGE, stderr);
		return 2;
	}
	model.backing_fd = open(arguments[2], O_RDWR | O_CLOEXEC);
	if (model.backing_fd < 0) {
		perror(arguments[2]);
		return 1;
	}

	struct fuse_session *session =
		fuse_session_new(&options, &operations, sizeof(operations), &model);

	fuse_opt_free_args(&options);
	if (!session || fuse_set_signal_handlers(session) < 0 ||
	    fuse_session_mount(session, arguments[3]) < 0)
		return 1;
	if (model.timing.kind != STORAGE_INSTANT)
		become_punctual();
	puts("ready");
	fflush(stdout);

	serve(&model, session);
	fuse_session_unmount(session);
	fuse_remove_signal_handlers(session);
	fuse_session_destroy(session);
	return 0;
}
