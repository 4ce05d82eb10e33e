/* Preparing a mount point, and putting a session in the foreground or in a daemon. */
#include "fs/mount.h"

#include <fcntl.h>
#include <mntent.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include "base/descriptors.h"
#include "base/io.h"
#include "base/log.h"
#include "fs/control.h"
#include "fs/fuse/server.h"

/* What a daemon tells the process that started it. */
struct outcome {
	int status;
	struct error error;
};

int mount_resolve(const char *folder, char path[PATH_MAX], struct error *error)
{
	AUTO_CLOSE int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -1 : readlink(io_path(fd).text, path, PATH_MAX - 1);

	if (length < 0)
		return error_set(error, -errno, "cannot use %s as a mount point", folder);
	path[length] = '\0';
	return 0;
}

char *mount_image_at(const char *path)
{
	FILE *table = setmntent("/proc/self/mounts", "re");
	char line[4 * PATH_MAX];
	struct mntent entry;
	char *image = NULL;

	if (!table)
		return NULL;
	while (getmntent_r(table, &entry, line, sizeof(line))) {
		if (strcmp(entry.mnt_dir, path) != 0)
			continue;
		free(image);
		image = strcmp(entry.mnt_type, "fuse.stridefs") == 0 ? strdup(entry.mnt_fsname)
		                                                     : NULL;
	}
	endmntent(table);
	return image;
}

bool mount_is_at(const char *path)
{
	AUTO_FREE char *image = mount_image_at(path);

	return image != NULL;
}

static int prepare_mount_point(const char *folder, char path[PATH_MAX], struct error *error)
{
	struct statfs file_system;
	int status = mount_resolve(folder, path, error);

	while (status == 0 && mount_is_at(path)) {
		if (statfs(path, &file_system) == 0 || errno != ENOTCONN)
			return error_say(error, -EBUSY, "an image is already mounted on %s",
			                 folder);
		log_notice("%s: removing a mount whose daemon has ended", folder);
		status = mount_remove(path, true, error);
	}
	return status;
}

int mount_open_log(const struct mount_options *options, struct error *error)
{
	const char *path = options->log_file ? options->log_file : "/dev/null";
	int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);

	return fd < 0 ? error_set(error, -errno, "cannot write the log %s", path) : fd;
}

int mount_serve(const char *location, const char *folder, const struct mount_options *options,
                struct error *error)
{
	AUTO(server) server = NULL;
	AUTO_CLOSE int log = mount_open_log(options, error);
	char path[PATH_MAX];
	int status = log < 0 ? log : prepare_mount_point(folder, path, error);

	if (status == 0)
		status = session_open(location, path, options, &server, error);
	if (status < 0)
		return status;
	if (options->log_file)
		dup2(log, STDERR_FILENO);
	return session_serve(server, error);
}

/* Whoever waits for a pipe or a lock of ours to close must not wait for the daemon. */
static int keep_only(int fd)
{
	const int kept = STDERR_FILENO + 1;
	int copy = fcntl(fd, F_DUPFD, kept);

	close(fd);
	for (int null = 0; null >= 0 && null < kept;)
		null = open("/dev/null", O_RDWR);
	dup2(copy, kept);
	fcntl(kept, F_SETFD, FD_CLOEXEC);
	descriptors_close(kept + 1, (int[]){-1});
	return kept;
}

int mount_fork_daemon(int *socket)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;

	pid_t child = fork();
	int status = child < 0 ? -errno : 1;

	if (child == 0) {
		close(ends[0]);
		if (setsid() < 0 || fork() != 0)
			_exit(0);
		*socket = keep_only(ends[1]);
		return 0;
	}
	close(ends[1]);
	*socket = ends[0];
	if (child > 0)
		TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	return status;
}

static void detach(const struct mount_options *options, int log)
{
	AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);

	if (chdir("/") < 0)
		log_warning("the daemon keeps its working folder busy");
	if (!options->log_file)
		log_to_syslog();
	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
	dup2(log, STDERR_FILENO);
}

static atomic_int is_abandoned;

static void abandon(int signal)
{
	is_abandoned = signal;
}

/* A daemon gets no Ctrl-C, and a listing can take minutes and cost money. */
static const atomic_int *watch_for_hangup(int socket)
{
	sigaction(SIGIO, &(struct sigaction){.sa_handler = abandon, .sa_flags = SA_RESTART}, NULL);
	fcntl(socket, F_SETOWN, getpid());
	fcntl(socket, F_SETFL, O_ASYNC);
	return &is_abandoned;
}

static int run_daemon(const char *location, const char *path, struct mount_options options,
                      int report)
{
	struct outcome outcome = {0};
	AUTO(server) server = NULL;
	AUTO_CLOSE int log = mount_open_log(&options, &outcome.error);

	options.source.abandoned = watch_for_hangup(report);
	outcome.status =
		log < 0 ? log : session_open(location, path, &options, &server, &outcome.error);
	if (outcome.status == 0)
		detach(&options, log);

	/* If the user gave up while the image was being opened, no mount should turn up later. */
	if (write(report, &outcome, sizeof(outcome)) < 0 || outcome.status < 0)
		return -1;
	close(report);
	outcome.status = session_serve(server, &outcome.error);
	if (outcome.status < 0)
		log_error("%s", outcome.error.message);
	return outcome.status;
}

int mount_detached(const char *location, const char *folder, const struct mount_options *options,
                   struct error *error)
{
	struct outcome outcome;
	char path[PATH_MAX];
	AUTO_CLOSE int report = -1;
	int status = prepare_mount_point(folder, path, error);

	if (status < 0)
		return status;
	status = mount_fork_daemon(&report);
	if (status < 0)
		return error_set(error, status, "cannot start the daemon");
	if (status == 0)
		_exit(run_daemon(location, path, *options, report) < 0);
	if (TEMP_FAILURE_RETRY(read(report, &outcome, sizeof(outcome))) != sizeof(outcome))
		return error_say(error, -ECHILD, "the daemon ended while it was opening the image");
	if (outcome.status < 0) {
		*error = outcome.error;
		return outcome.status;
	}

	AUTO_CLOSE int control = control_open(path, error);

	return MIN(control, 0);
}
