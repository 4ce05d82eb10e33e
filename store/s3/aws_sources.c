#include "store/s3/aws_sources.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/text.h"
#include "store/s3/aws_profile.h"

#define MAX_DOCUMENT_BYTES (64 * KIB)
#define SERVICE_TIMEOUT_NS (3 * NS_PER_S)
#define CONTAINER_ADDRESS "http://169.254.170.2"
#define INSTANCE_ADDRESS "http://169.254.169.254"
#define INSTANCE_ROLES "/latest/meta-data/iam/security-credentials/"

static int spawn_shell(const char *command, const char *folder, int output_fd, pid_t *pid)
{
	char *arguments[] = {"sh", "-c", (char *)command, NULL};
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none;
	int status;

	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawn_file_actions_init(&actions);
	/* Our own standard input may be a tar that is being packed. */
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
	posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
	if (folder && access(folder, X_OK) == 0)
		posix_spawn_file_actions_addchdir_np(&actions, folder);
	status = posix_spawn(pid, "/bin/sh", &actions, &attributes, arguments, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return -status;
}

/* Reads @fd until the process has exited, since a child of its own may keep the pipe open. */
static int collect_output(pid_t pid, int fd, uint64_t deadline_ns, const atomic_bool *cancelled,
                          char *output, int *wait_status)
{
	struct pollfd readable = {.fd = fd, .events = POLLIN};
	size_t length = 0;

	while (!*cancelled && clock_now_ns() < deadline_ns) {
		bool has_exited = waitpid(pid, wait_status, WNOHANG) != 0;

		while (poll(&readable, 1, has_exited ? 0 : 10) > 0) {
			ssize_t count = read(fd, output + length, MAX_DOCUMENT_BYTES - length);

			if (count <= 0)
				readable.fd = -1;
			length += MAX(count, 0);
		}
		if (has_exited)
			return 0;
	}
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	return -ETIMEDOUT;
}

int aws_ask_process(const char *command, const char *folder, uint64_t deadline_ns,
                    const atomic_bool *cancelled, char **json, struct error *error)
{
	AUTO_FREE char *output = calloc(1, MAX_DOCUMENT_BYTES + 1);
	int ends[2], wait_status = 0;
	pid_t pid;

	if (!output || pipe2(ends, O_CLOEXEC) < 0)
		return error_set(error, -errno, "cannot run credential_process");
	AUTO_CLOSE int fd = ends[0];
	int status = spawn_shell(command, folder, ends[1], &pid);

	/* Neither the command nor its output goes into a message: both may hold secrets. */
	close(ends[1]);
	if (status < 0)
		return error_set(error, status, "cannot run credential_process");
	if (collect_output(pid, fd, deadline_ns, cancelled, output, &wait_status) < 0)
		return error_say(error, -ETIMEDOUT, "credential_process did not finish in time");
	if (wait_status != 0)
		return error_say(error, -EACCES, "credential_process failed with status %d",
		                 WIFEXITED(wait_status) ? WEXITSTATUS(wait_status)
		                                        : 128 + WTERMSIG(wait_status));
	*json = TAKE(output);
	return 0;
}

static int ask_service(struct http_client *client, const char *method, const char *address,
                       const char *path, const char *header, char **text, struct error *error)
{
	int address_bytes = strlen(address);

	address_bytes -= *path && address_bytes > 0 && address[address_bytes - 1] == '/';

	AUTO_FREE char *url = text_format("%s%.*s%s", strstr(address, "://") ? "" : "http://",
	                                  address_bytes, address, path);
	struct http_exchange exchange = {
		.method = method,
		.url = url,
		.headers = {header},
		.body = strcmp(method, "PUT") == 0 ? "" : NULL,
		.avoids_proxy = true,
		.stall_ns = SERVICE_TIMEOUT_NS,
		.stall_bytes = MAX_DOCUMENT_BYTES,
	};
	const struct http_reply *reply = &exchange.reply;
	int status = 0;

	if (!url)
		return error_no_memory(error);
	if (header && strpbrk(header, "\r\n"))
		return error_say(error, -EINVAL,
		                 "the token for the role's service has a line break");
	http_perform(client, &exchange);
	if (reply->outcome != HTTP_ANSWERED)
		status = error_say(error, -EIO, "cannot get the role's keys: %s", reply->failure);
	else if (reply->status != 200)
		status = error_say(error, -EACCES, "cannot get the role's keys: HTTP %ld",
		                   reply->status);
	else if (!(*text = strdup(reply->text)))
		status = error_no_memory(error);
	http_reply_release(&exchange.reply);
	return status;
}

static int read_first_line(const char *path, char **line, struct error *error)
{
	FILE *file = fopen(path, "re");

	if (!file)
		return error_set(error, -errno, "cannot open %s", path);
	ssize_t length = getline(line, &(size_t){0}, file);

	fclose(file);
	if (length <= 0)
		return error_say(error, -EINVAL, "there is no token in %s", path);
	(*line)[strcspn(*line, "\r\n")] = '\0';
	return 0;
}

int aws_ask_container(struct http_client *client, const char *address, char **json,
                      struct error *error)
{
	const char *path = aws_environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
	const char *token_path = aws_environment("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
	AUTO_FREE char *filed_token = NULL;
	AUTO_FREE char *header = NULL;
	int status = token_path ? read_first_line(token_path, &filed_token, error) : 0;

	if (status < 0)
		return status;
	const char *token =
		FIRST_OF(filed_token, aws_environment("AWS_CONTAINER_AUTHORIZATION_TOKEN"));

	if (token && !(header = text_format("Authorization: %s", token)))
		return error_no_memory(error);
	if (!address)
		address = path ? CONTAINER_ADDRESS
		               : aws_environment("AWS_CONTAINER_CREDENTIALS_FULL_URI");
	if (!address || (path && *path != '/'))
		return error_say(error, -EINVAL,
		                 "a container's role needs AWS_CONTAINER_CREDENTIALS_FULL_URI, or "
		                 "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI with a leading slash");
	return ask_service(client, "GET", address, path ? path : "", header, json, error);
}

int aws_ask_instance(struct http_client *client, const char *address, char **json,
                     struct error *error)
{
	AUTO_FREE char *token = NULL;
	AUTO_FREE char *role = NULL;
	int status;

	if (!address)
		address = aws_environment("AWS_EC2_METADATA_SERVICE_ENDPOINT");
	if (!address)
		address = INSTANCE_ADDRESS;
	status = ask_service(client, "PUT", address, "/latest/api/token",
	                     "X-aws-ec2-metadata-token-ttl-seconds: 60", &token, error);
	if (status < 0)
		return status;

	AUTO_FREE char *header = text_format("X-aws-ec2-metadata-token: %s", token);

	status = header ? ask_service(client, "GET", address, INSTANCE_ROLES, header, &role, error)
	                : error_no_memory(error);
	if (status < 0)
		return status;

	AUTO_FREE char *path = text_format(INSTANCE_ROLES "%.*s", (int)strcspn(role, "\r\n"), role);

	return path ? ask_service(client, "GET", address, path, header, json, error)
	            : error_no_memory(error);
}
