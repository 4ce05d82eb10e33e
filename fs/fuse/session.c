/* A FUSE session, from mount to unmount. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/log.h"
#include "base/text.h"
#include "fs/fuse/channel.h"
#include "fs/fuse/fusermount.h"
#include "fs/fuse/server.h"

#define REVIEW_MS 250
#define WITHOUT_FUSE "use 'stridefs run', which works without FUSE"

static void log_for_libfuse(enum fuse_log_level level, const char *format, va_list arguments)
{
	char line[512];

	vsnprintf(line, sizeof(line), format, arguments);
	line[strcspn(line, "\n")] = '\0';
	if (level <= FUSE_LOG_WARNING)
		log_error("%s", line);
}

static_assert(MAX_READ_BYTES == 1048576, "before Linux 4.20 only max_read bounds 32 large pages");

/* Without allow_other the kernel admits only the mounting user, who may read everything. */
static int add_mount_options(char **list, const struct dataset *dataset, bool sees_writes)
{
	const struct mount_options *options = dataset->options;
	const char *name = store_name(dataset->image->store);
	AUTO_FREE char *absolute =
		store_is_remote(dataset->image->store) ? NULL : realpath(name, NULL);
	AUTO_FREE char *source = text_format("fsname=%.1024s", absolute ? absolute : name);

	return !source || fuse_opt_add_opt_escaped(list, source) ||
	       fuse_opt_add_opt(list, sees_writes ? "rw" : "ro") ||
	       fuse_opt_add_opt(list, "subtype=stridefs,max_read=1048576") ||
	       (options->allow_other &&
	        fuse_opt_add_opt(list, "allow_other,default_permissions")) ||
	       (options->fuse_options && fuse_opt_add_opt(list, options->fuse_options));
}

static int check_device(struct error *error)
{
	AUTO_CLOSE int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);

	if (device >= 0)
		return 0;
	return error_say(
		error, -ENODEV,
		"cannot mount: /dev/fuse is %s. Load the fuse module, or start a container "
		"with --device /dev/fuse --cap-add SYS_ADMIN, or " WITHOUT_FUSE,
		errno == ENOENT ? "missing" : "closed to this user");
}

/* allow_root is allow_other to the kernel, and libfuse keeps the others out. */
static int mount_by_helper(struct server *server, const char *path, char *options)
{
	const char *own = ",allow_root";
	char *place = strstr(options, own), device[32];
	AUTO_FREE char *passed = place ? text_format("%.*s,allow_other%s", (int)(place - options),
	                                             options, place + strlen(own))
	                               : strdup(options);
	int fd = passed ? fusermount_mount(path, passed) : -ENOMEM;

	if (fd < 0)
		return fd;
	server->helpers_path = strdup(path);
	snprintf(device, sizeof(device), "/dev/fd/%d", fd);
	return fuse_session_mount(server->session, device);
}

/* libfuse and its helper complain aloud, which is only noise where `run` can do without them. */
static int attach_session(struct server *server, const char *path, char *options)
{
	AUTO_CLOSE int kept = mount_may_do_without_fuse(server->dataset->options)
	                              ? fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)
	                              : -1;
	AUTO_CLOSE int null = kept < 0 ? -1 : open("/dev/null", O_WRONLY | O_CLOEXEC);

	dup2(null, STDERR_FILENO);

	int status = fusermount_is_needed() ? mount_by_helper(server, path, options)
	                                    : fuse_session_mount(server->session, path);

	dup2(kept, STDERR_FILENO);
	return status;
}

static int mount_session(struct server *server, const char *path, struct error *error)
{
	AUTO_FREE char *options = NULL;

	if (add_mount_options(&options, server->dataset, server->sees_writes) != 0)
		return error_no_memory(error);

	struct fuse_args arguments =
		FUSE_ARGS_INIT(3, ((char *[]){"stridefs", "-o", options, NULL}));

	fuse_set_log_func(log_for_libfuse);
	server->session =
		fuse_session_new(&arguments, &server_operations, sizeof(server_operations), server);
	fuse_opt_free_args(&arguments);
	if (!server->session)
		return error_say(error, -EINVAL, "libfuse does not accept the options %s", options);

	int status = attach_session(server, path, options);

	if (status == -ENOENT)
		return error_say(error, -ENODEV,
		                 "cannot mount: an ordinary user needs fusermount3 or fusermount. "
		                 "Install the fuse3 package, or " WITHOUT_FUSE);
	if (status != 0)
		return error_say(error, -ENODEV,
		                 "cannot mount on %s; if FUSE is forbidden here, " WITHOUT_FUSE,
		                 path);
	status = channel_open(server->session);
	return status < 0 ? error_set(error, status, "cannot agree with the kernel's FUSE") : 0;
}

static sigset_t ending_signals(void)
{
	struct sigaction hangup;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGQUIT);
	/* A blocked signal arrives even if it is ignored, as this one is under nohup. */
	if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
		sigaddset(&signals, SIGHUP);
	return signals;
}

static void on_wake(UNUSED int signal)
{
}

/* A scheduler's warnings go to every process of a job, and are not meant for us. */
static void ignore_other_signals(void)
{
	sigaction(CHANNEL_WAKE_SIGNAL, &(struct sigaction){.sa_handler = on_wake}, NULL);
	signal(SIGUSR2, SIG_IGN);
	signal(SIGALRM, SIG_IGN);
	signal(SIGXCPU, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGPIPE, SIG_IGN);
}

int session_open(const char *location, const char *path, const struct mount_options *options,
                 struct server **out, struct error *error)
{
	AUTO(server) server = calloc(1, sizeof(*server));
	sigset_t signals = ending_signals();

	if (!server)
		return error_no_memory(error);
	ignore_other_signals();

	int status = check_device(error);

	descriptors_raise_limit();
	if (status == 0)
		status = dataset_open(location, path, options, UINT64_MAX, &server->dataset, error);
	if (status < 0)
		return status;
	if (server->dataset->changes)
		changes_keep_deleted(server->dataset->changes);
	/* The kernel would refuse a write without a word to us, and `run` is to name it. */
	server->sees_writes = server->dataset->changes || options->is_temporary;

	/* From here on, a signal must not leave a dead mount behind. */
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	status = mount_session(server, path, error);
	if (status == 0)
		status = kernel_copy_start(server->session, server->dataset, &server->kernel_copy,
		                           error);
	if (status == 0)
		*out = TAKE(server);
	return status;
}

int session_serve(struct server *server, struct error *error)
{
	sigset_t signals = ending_signals();
	AUTO_CLOSE int told_to_end =
		server->dataset->options->is_temporary ? -1 : signalfd(-1, &signals, SFD_CLOEXEC);
	AUTO_CLOSE int ended = eventfd(0, EFD_CLOEXEC);
	struct pollfd events[] = {{.fd = told_to_end, .events = POLLIN},
	                          {.fd = ended, .events = POLLIN}};

	/* Whoever started us may have blocked it. */
	sigemptyset(&signals);
	sigaddset(&signals, CHANNEL_WAKE_SIGNAL);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);

	int status = ended < 0 ? -errno : channel_start(ended, server->dataset->changes);

	if (status < 0)
		return error_set(error, status, "cannot start serving");
	while (poll(events, ARRAY_SIZE(events), REVIEW_MS) <= 0)
		channel_review();

	dataset_stop(server->dataset);
	kernel_copy_stop(server->kernel_copy);
	status = channel_stop();
	return status < 0 ? error_set(error, status, "cannot go on serving") : 0;
}

static void unmount_session(struct server *server)
{
	/* Once the connection has ended, the folder may hold another's mount. */
	bool is_mounted = poll(&(struct pollfd){.fd = fuse_session_fd(server->session)}, 1, 0) == 0;

	fuse_session_unmount(server->session);
	fuse_session_destroy(server->session);
	if (server->helpers_path && is_mounted)
		fusermount_unmount(server->helpers_path, true);
	free(server->helpers_path);
}

void session_close(struct server *server)
{
	if (!server)
		return;
	kernel_copy_free(server->kernel_copy);
	if (server->session)
		unmount_session(server);
	dataset_close(server->dataset);
	free(server);
}
