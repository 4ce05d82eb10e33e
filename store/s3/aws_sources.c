#include "store/s3/aws_sources.h"

#include <fcntl.h>
#include <jansson.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"
#include "store/s3/s3_address.h"
#include "store/s3/s3_reply.h"

#define MAX_DOCUMENT_BYTES (64 * KIB)
#define SERVICE_TIMEOUT_NS (3 * NS_PER_S)
#define STS_TIMEOUT_NS (15 * NS_PER_S)
#define SERVICE_ATTEMPTS 4
#define CONTAINER_ADDRESS "http://169.254.170.2"
#define INSTANCE_ADDRESS "http://169.254.169.254"
#define INSTANCE_ROLES "/latest/meta-data/iam/security-credentials/"

static int spawn_shell(const char *command, const struct aws_profile *profile, int output_fd,
                       pid_t *pid)
{
	char *arguments[] = {"sh", "-c", (char *)command, "sh", (char *)aws_profile_name(profile),
	                     NULL};
	const char *folder = aws_profile_folder(profile);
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
static int collect_output(pid_t pid, int fd, uint64_t timeout_ns, const atomic_bool *cancelled,
                          char *output, int *wait_status)
{
	struct pollfd readable = {.fd = fd, .events = POLLIN};
	uint64_t deadline_ns = clock_now_ns() + timeout_ns;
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

int aws_ask_process(const char *command, const struct aws_profile *profile, uint64_t timeout_ns,
                    const atomic_bool *cancelled, char **json, struct error *error)
{
	AUTO_FREE char *output = calloc(1, MAX_DOCUMENT_BYTES + 1);
	int ends[2], wait_status = 0;
	pid_t pid;

	if (!output || pipe2(ends, O_CLOEXEC) < 0)
		return error_set(error, -errno, "cannot be run");
	AUTO_CLOSE int fd = ends[0];
	int status = spawn_shell(command, profile, ends[1], &pid);

	/* Neither the command nor its output goes into a message: both may hold secrets. */
	close(ends[1]);
	if (status < 0)
		return error_set(error, status, "cannot be run");
	if (collect_output(pid, fd, timeout_ns, cancelled, output, &wait_status) < 0)
		return error_say(error, -ETIMEDOUT, "did not finish in time");
	if (wait_status == W_EXITCODE(127, 0))
		return error_say(error, -ENOENT, "the command is not found");
	if (wait_status != 0)
		return error_say(error, -EACCES, "failed with status %d",
		                 WIFEXITED(wait_status) ? WEXITSTATUS(wait_status)
		                                        : 128 + WTERMSIG(wait_status));
	*json = TAKE(output);
	return 0;
}

/* Tries again while the service is busy, as it is when all the ranks of a job start at once. */
static int perform(struct http_client *client, struct http_exchange *exchange, struct error *error)
{
	const struct http_reply *reply = &exchange->reply;

	exchange->stall_bytes = MAX_DOCUMENT_BYTES;
	for (int attempt = 0; attempt < SERVICE_ATTEMPTS; attempt++) {
		http_perform(client, exchange);
		if (reply->outcome == HTTP_ANSWERED && reply->status == 200)
			return 0;
		if (reply->outcome != HTTP_BROKEN && reply->status < 500 && reply->status != 429 &&
		    !s3_reply_has_code(reply, "@(Throttling*|IDPCommunicationError)"))
			break;
		exchange->not_before_ns = clock_now_ns() + (100 * NS_PER_MS << 2 * attempt);
	}
	return s3_reply_explain(reply, error);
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
	};

	if (header && strpbrk(header, "\r\n"))
		return error_say(error, -EINVAL, "the token has a line break");

	int status = url ? perform(client, &exchange, error) : error_no_memory(error);

	if (status == 0 && !(*text = strdup(exchange.reply.text)))
		status = error_no_memory(error);
	http_reply_release(&exchange.reply);
	return status;
}

static int read_token(const char *name, const char *folder, char **token, struct error *error)
{
	AUTO_FREE char *path = NULL;
	int status = path_resolve(name, folder, &path, error);

	if (status == 0)
		status = text_read_file(path, token, error);
	if (status != 0)
		return status;
	(*token)[strcspn(*token, "\r\n")] = '\0';
	return **token ? 0 : error_say(error, -EINVAL, "there is no token in %s", path);
}

/* NULL if memory is short. */
static char *sts_form(struct aws_web_identity identity, const char *token)
{
	AUTO_FREE char *role = http_escape(identity.role_arn);
	AUTO_FREE char *session =
		http_escape(*identity.session_name ? identity.session_name : PACKAGE_NAME);
	AUTO_FREE char *proof = http_escape(token);

	if (!role || !session || !proof)
		return NULL;
	return text_format("Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn=%s"
	                   "&RoleSessionName=%s&WebIdentityToken=%s",
	                   role, session, proof);
}

static char *sts_reply_as_json(const struct http_reply *reply)
{
	static const char *const names[] = {"AccessKeyId", "SecretAccessKey", "SessionToken",
	                                    "Expiration"};
	json_auto_t *document = json_object();
	char text[MAX_DOCUMENT_BYTES];

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (s3_reply_find(reply, names[i], text, sizeof(text)))
			json_object_set_new(document, names[i], json_string(text));
	return json_dumps(document, 0);
}

char *aws_sts_url(const struct aws_profile *profile)
{
	const char *endpoint = FIRST_OF(aws_environment("AWS_ENDPOINT_URL_STS"),
	                                aws_environment("AWS_ENDPOINT_URL"),
	                                aws_profile_get(profile, "sts.endpoint_url"),
	                                aws_profile_get(profile, "endpoint_url"));
	const char *region =
		FIRST_OF(aws_environment("AWS_REGION"), aws_environment("AWS_DEFAULT_REGION"),
	                 aws_profile_get(profile, "region"), "");
	struct s3_address s3 = {
		.bucket = "", .key = "", .region = "us-east-1", .is_path_style = true};

	if (endpoint)
		return text_format("%s%s", strstr(endpoint, "://") ? "" : "https://", endpoint);
	/* In each partition, STS has the domain that S3 has. */
	s3_address_learn_region(&s3, region, NULL);

	AUTO_FREE char *url = s3_address_url(&s3, NULL);
	char *domain = url ? strchr(url, '.') : NULL;

	return domain ? text_format("https://sts%s", strsep(&domain, "/")) : NULL;
}

int aws_ask_sts(struct http_client *client, const struct aws_profile *profile,
                struct aws_web_identity identity, char **json, struct error *error)
{
	AUTO_FREE char *token = NULL;

	if (!*identity.role_arn)
		return error_say(error, -EINVAL, "needs AWS_ROLE_ARN or role_arn");

	int status = read_token(identity.token_file, aws_profile_folder(profile), &token, error);

	if (status < 0)
		return status;

	AUTO_FREE char *form = sts_form(identity, token);
	AUTO_FREE char *url = aws_sts_url(profile);
	struct http_exchange exchange = {
		.method = "POST",
		.url = url,
		.headers = {"Content-Type: application/x-www-form-urlencoded"},
		.body = form,
		.body_bytes = form ? strlen(form) : 0,
		.stall_ns = STS_TIMEOUT_NS,
	};

	status = form && url ? perform(client, &exchange, error) : error_no_memory(error);
	if (status == 0 && !(*json = sts_reply_as_json(&exchange.reply)))
		status = error_no_memory(error);
	http_reply_release(&exchange.reply);
	return status;
}

int aws_ask_container(struct http_client *client, const char *address, char **json,
                      struct error *error)
{
	const char *path = aws_environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
	const char *token_path = aws_environment("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
	AUTO_FREE char *filed_token = NULL;
	AUTO_FREE char *header = NULL;
	int status = token_path ? read_token(token_path, NULL, &filed_token, error) : 0;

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
		                 "needs AWS_CONTAINER_CREDENTIALS_FULL_URI, or "
		                 "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI with a leading slash");
	return ask_service(client, "GET", address, path ? path : "", header, json, error);
}

int aws_ask_instance(struct http_client *client, const char *address, char **json,
                     struct error *error)
{
	AUTO_FREE char *token = NULL;
	AUTO_FREE char *role = NULL;
	int status;

	address = FIRST_OF(address, aws_environment("AWS_EC2_METADATA_SERVICE_ENDPOINT"),
	                   INSTANCE_ADDRESS);
	status = ask_service(client, "PUT", address, "/latest/api/token",
	                     "X-aws-ec2-metadata-token-ttl-seconds: 60", &token, error);
	if (status < 0)
		return status;

	AUTO_FREE char *header = text_format("X-aws-ec2-metadata-token: %s", token);

	status = header ? ask_service(client, "GET", address, INSTANCE_ROLES, header, &role, error)
	                : error_no_memory(error);
	if (status != 0)
		return status;

	AUTO_FREE char *path = text_format(INSTANCE_ROLES "%.*s", (int)strcspn(role, "\r\n"), role);

	return path ? ask_service(client, "GET", address, path, header, json, error)
	            : error_no_memory(error);
}
