#include "cli/run_trap.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <xxhash.h>

#include "base/descriptors.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/run_child.h"
#include "fs/trap/handle.h"
#include "fs/trap/trap.h"

#define SILENT_WAIT_MS 3000

/* A request goes on with the working folder, the location, the folder and the settings. */
struct request_head {
	char version[16];
	uint64_t settings_bytes;
	uint64_t aws_variables;
};

struct outcome {
	int status;
	struct error error;
	char folder[PATH_MAX];
};

static struct request_head own_head(void)
{
	struct request_head head = {PACKAGE_VERSION, sizeof(struct settings), 0};

	for (char **variable = environ; *variable; variable++)
		if (strncmp(*variable, "AWS_", 4) == 0)
			head.aws_variables += XXH3_64bits(*variable, strlen(*variable));
	return head;
}

static int use_log(const struct mount_options *options, struct error *error)
{
	AUTO_CLOSE int log = mount_open_log(options, error);

	if (log >= 0 && options->log_file)
		dup2(log, STDERR_FILENO);
	return MIN(log, 0);
}

static int add_dataset(FILE *stream, struct settings *settings, struct trap_mount **mount,
                       struct outcome *outcome)
{
	static pthread_mutex_t working_folder_lock = PTHREAD_MUTEX_INITIALIZER;
	struct request_head head, own = own_head();
	struct error *error = &outcome->error;

	if (fread(&head, sizeof(head), 1, stream) != 1 ||
	    memcmp(&head, &own, offsetof(struct request_head, aws_variables)) != 0)
		return error_say(error, -EPROTO, "the job runs under another version of stridefs");

	AUTO_FREE char *start = text_read_string(stream);
	AUTO_FREE char *location = text_read_string(stream);
	AUTO_FREE char *folder = text_read_string(stream);
	int status = start && location && folder ? settings_read(settings, stream, error)
	                                         : error_no_memory(error);

	if (status < 0)
		return status;
	if (store_is_url(location) && head.aws_variables != own.aws_variables)
		return error_say(
			error, -EINVAL,
			"without FUSE, a nested run has the AWS_ variables of the outermost; "
			"use the settings s3_profile, s3_endpoint and s3_region instead");

	AUTO_LOCK(&working_folder_lock);
	if (chdir(start) < 0)
		return error_set(error, -errno, "cannot enter the working folder");
	return use_log(&settings->mount, error)
	               ?: trap_add(location, folder, &settings->mount, outcome->folder, mount,
	                           error);
}

static void serve_run(int socket)
{
	FILE *stream = fdopen(socket, "r");
	struct settings settings = {0};
	struct outcome outcome = {0};
	struct trap_mount *mount = NULL;

	if (!stream) {
		close(socket);
		return;
	}
	outcome.status = add_dataset(stream, &settings, &mount, &outcome);
	send(socket, &outcome, sizeof(outcome), MSG_NOSIGNAL);
	if (mount) {
		fgetc(stream);
		trap_remove(mount, outcome.status == 1);
	}
	settings_release(&settings);
	fclose(stream);
}

static void close_for_good(int fd)
{
	AUTO_CLOSE int null = open("/dev/null", O_RDWR);

	dup2(null, fd);
}

/* Gives false once the job has no process left. Our other threads wait for their own children. */
static bool reap(pid_t *run, int *status)
{
	for (;;) {
		int how;
		pid_t ended = waitpid(-1, &how, WNOHANG | __WNOTHREAD);

		if (ended <= 0)
			return ended == 0;
		if (ended == *run) {
			*status = run_child_status(how);
			*run = 0;
		}
	}
}

static _Noreturn void supervise(pid_t run, pid_t relay, int to_relay)
{
	sigset_t changes;
	int status = EXIT_FAILED;

	sigemptyset(&changes);
	sigaddset(&changes, SIGCHLD);
	for (; reap(&run, &status); sigwaitinfo(&changes, NULL)) {
		if (run && relay && getppid() != relay) {
			kill(run, SIGTERM);
			relay = 0;
		}
		if (run || to_relay < 0)
			continue;
		/* What the command has left running must not keep anyone waiting. */
		close_for_good(STDERR_FILENO);
		send(to_relay, &status, sizeof(status), MSG_NOSIGNAL);
		close(take_descriptor(&to_relay));
		if (getppid() == relay)
			kill(relay, SIGCHLD);
	}
	trap_await_removal();
	send(to_relay, &status, sizeof(status), MSG_NOSIGNAL);
	_exit(0);
}

static _Noreturn void be_supervisor(pid_t run, pid_t relay, int to_run, int to_relay)
{
	/* The job cannot open any file without us, so no signal to its group may end us. */
	setpgid(0, 0);
	prctl(PR_SET_NAME, "supervisor");
	prctl(PR_SET_PDEATHSIG, SIGCHLD);
	send(to_relay, &run, sizeof(run), MSG_NOSIGNAL);
	descriptors_close(STDERR_FILENO + 1, (int[]){to_run, to_relay, -1});
	close_for_good(STDIN_FILENO);
	close_for_good(STDOUT_FILENO);
	descriptors_raise_limit();
	memory_share_among_tasks();

	int listener = descriptor_receive(to_run);

	if (listener >= 0 && trap_listen(listener, serve_run) < 0)
		close(listener);
	close(to_run);
	supervise(run, relay, to_relay);
}

static _Noreturn void be_relay(int to_supervisor, sigset_t mask)
{
	pid_t run;

	if (TEMP_FAILURE_RETRY(recv(to_supervisor, &run, sizeof(run), 0)) != sizeof(run))
		_exit(EXIT_FAILED);
	_exit(run_child_relay(run, to_supervisor, mask));
}

/* Gives the child's pid in the parent and 0 in the child, and each its end of a socket. */
static pid_t fork_connected(int *socket, struct error *error)
{
	int ends[2];

	/* The orphans of a job are still the job. */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_set(error, -errno, "cannot start the supervisor");

	pid_t child = fork();

	if (child < 0)
		child = error_set(error, -errno, "cannot start the supervisor");
	*socket = ends[child == 0];
	close(ends[child != 0]);
	return child;
}

static int start_supervisor(struct error *error)
{
	AUTO_CLOSE int upper = -1;
	AUTO_CLOSE int lower = -1;
	pid_t relay = getpid();
	sigset_t all, before;

	handle_numbers(0);
	/* The supervisor closes these, so none of its sockets may get their numbers. */
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/dev/null", O_RDWR);
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);

	pid_t child = fork_connected(&upper, error);

	if (child > 0)
		be_relay(upper, before);
	if (child == 0 && (child = fork_connected(&lower, error)) > 0)
		be_supervisor(child, relay, lower, upper);
	sigprocmask(SIG_SETMASK, &before, NULL);
	if (child < 0)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGTERM);

	AUTO_CLOSE int listener = trap_install(error);
	int status = listener < 0 ? 0 : descriptor_send(lower, listener);

	return status < 0 ? error_set(error, status, "cannot reach the supervisor")
	                  : MIN(listener, 0);
}

bool run_trap_is_nested(void)
{
	AUTO_CLOSE int socket = trap_connect(NULL);

	return socket != -EBADF;
}

static void send_request(int socket, const char *location, const char *folder,
                         const struct settings *settings)
{
	struct request_head head = own_head();
	AUTO_FREE char *request = NULL;
	size_t length = 0;
	FILE *stream = open_memstream(&request, &length);

	if (stream) {
		fwrite(&head, sizeof(head), 1, stream);
		fprintf(stream, "/proc/%d/cwd%c%s%c%s%c", (int)getpid(), 0, location, 0, folder, 0);
		settings_write(settings, stream);
		fclose(stream);
	}
	if (!request || send(socket, request, length, MSG_NOSIGNAL) != (ssize_t)length)
		shutdown(socket, SHUT_WR);
}

int run_trap_acquire(struct run_mount *mount, const char *location, const char *folder,
                     const struct settings *settings, struct error *error)
{
	struct outcome outcome;
	int status = run_trap_is_nested() ? 0 : start_supervisor(error);

	*mount = (struct run_mount){.control = -1, .keeper = status ?: trap_connect(error)};
	if (mount->keeper < 0)
		return mount->keeper;
	send_request(mount->keeper, location, folder, settings);
	if (TEMP_FAILURE_RETRY(recv(mount->keeper, &outcome, sizeof(outcome), MSG_WAITALL)) !=
	    sizeof(outcome))
		return error_say(error, -ECHILD,
		                 "the supervisor ended while it was opening the image");
	*error = outcome.error;
	if (outcome.status < 0)
		return outcome.status;
	memcpy(mount->folder, outcome.folder, PATH_MAX);
	mount->mounted_by_us = outcome.status == 1;
	mount->control = control_open(mount->folder, error);
	return MIN(mount->control, 0);
}

/* The supervisor closes its end once the folder is gone, or another run has taken it over. */
void run_trap_release(struct run_mount *mount)
{
	struct pollfd end = {.fd = mount->keeper, .events = POLLIN};

	close(take_descriptor(&mount->control));
	if (shutdown(mount->keeper, SHUT_WR) == 0 && poll(&end, 1, SILENT_WAIT_MS) == 0) {
		log_notice("waiting for the other runs that use %s", mount->folder);
		while (poll(&end, 1, 0) == 0 && run_child_pause())
			;
	}
	close(take_descriptor(&mount->keeper));
}
