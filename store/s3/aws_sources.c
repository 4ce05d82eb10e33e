#include "store/s3/aws_sources.h"

#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

#include "base/descriptors.h"
#include "base/path.h"
#include "base/text.h"
#include "store/http/reply.h"
#include "store/s3/s3_address.h"

#define MAX_DOCUMENT_BYTES (64 * KIB)
#define CONTAINER_ADDRESS "http://169.254.170.2"
#define INSTANCE_ADDRESS "http://169.254.169.254"
#define INSTANCE_ROLES "/latest/meta-data/iam/security-credentials/"

struct service_call {
	struct remote_call call;
	const char *url;
	bool avoids_proxy;
};

static void close_on_spawn(int fd, void *actions)
{
	posix_spawn_file_actions_addclose(actions, fd);
}

static int spawn_shell(const char *command, const struct aws_profile *profile, int output_fd,
                       pid_t *pid)
{
	const char *script = "cd -- \"$0\" 2>/dev/null; exec /bin/sh -c \"$1\" sh \"$2\"";
	const char *arguments[] = {"sh",    "-c",
	                           script,  aws_profile_folder(profile) ?: ".",
	                           command, aws_profile_name(profile),
	                           NULL};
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
	descriptors_visit(STDERR_FILENO + 1, close_on_spawn, &actions);
	status = posix_spawn(pid, "/bin/sh", &actions, &attributes, (char **)arguments, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return -status;
}

static bool wait_for_exit(const struct aws_sources *sources, pid_t pid, int *wait_status)
{
	uint64_t deadline_ns = clock_now_ns() + sources->remote.patience_ns;

	for (; !sources->cancelled && clock_now_ns() < deadline_ns; usleep(10000))
		if (waitpid(pid, wait_status, WNOHANG) != 0)
			return true;
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	return false;
}

/* The pipe holds the document. Its end is not waited for, since a child may keep it open. */
int aws_ask_process(struct aws_sources *sources, const char *command, char **json,
                    struct error *error)
{
	char output[MAX_DOCUMENT_BYTES];
	int ends[2], wait_status = 0;
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_set(error, -errno, "cannot be run");
	AUTO_CLOSE int fd = ends[0];
	int status = spawn_shell(command, sources->profile, ends[1], &pid);

	/* Neither the command nor its output goes into a message: both may hold secrets. */
	close(ends[1]);
	if (status < 0)
		return error_set(error, status, "cannot be run");
	if (!wait_for_exit(sources, pid, &wait_status))
		return error_say(error, -ETIMEDOUT, "did not finish in time");
	if (wait_status == W_EXITCODE(127, 0))
		return error_say(error, -ENOENT, "the command is not found");
	if (wait_status != 0)
		return error_say(error, -EACCES, "failed with status %d",
		                 WIFEXITED(wait_status) ? WEXITSTATUS(wait_status)
		                                        : 128 + WTERMSIG(wait_status));
	fcntl(fd, F_SETFL, O_NONBLOCK);

	ssize_t length = read(fd, output, sizeof(output));

	*json = strndup(output, MAX(length, 0));
	return *json ? 0 : error_no_memory(error);
}

static bool prepare_service_call(struct remote_call *call, struct http_request *request)
{
	const struct service_call *service = CONTAINER_OF(call, struct service_call, call);

	request->avoids_proxy = service->avoids_proxy;
	request->url = strdup(service->url);
	return request->url != NULL;
}

int aws_sources_open(const struct store_options *options, const struct aws_profile *profile,
                     struct aws_sources **out, struct error *error)
{
	static const struct remote_operations operations = {.prepare = prepare_service_call,
	                                                    .server = "service"};
	struct aws_sources *sources = *out = malloc(sizeof(*sources));

	if (!sources)
		return error_no_memory(error);
	*sources = (struct aws_sources){.remote.operations = &operations, .profile = profile};
	return remote_start(&sources->remote, options, aws_profile_get(profile, "ca_bundle"),
	                    error);
}

/* Gives the text of the reply. It retries: a service is busy when all of a job starts at once. */
static int perform(struct aws_sources *sources, struct service_call *service, char **text,
                   struct error *error)
{
	struct remote_call *call = &service->call;

	if (!http_is_url(service->url))
		return error_say(error, -EINVAL, "the service's address is not an http(s) URL");
	call->is_brief = true;
	call->cancelled = &sources->cancelled;

	int status = remote_perform(&sources->remote, call);

	*text = status == 0 ? strdup(call->exchange.reply.text) : NULL;
	remote_call_release(call);
	if (status != 0)
		return error_say(error, status, "%s", call->error.message);
	return *text ? 0 : error_no_memory(error);
}

static int ask_metadata(struct aws_sources *sources, const char *method, const char *address,
                        const char *path, struct http_header header, char **text,
                        struct error *error)
{
	int address_bytes = strlen(address);

	address_bytes -= *path && address_bytes > 0 && address[address_bytes - 1] == '/';

	AUTO_FREE char *url = text_format("%s%.*s%s", strstr(address, "://") ? "" : "http://",
	                                  address_bytes, address, path);
	struct service_call service = {
		.call = {.method = method,
	                 .headers = {header},
	                 .body = strcmp(method, "PUT") == 0 ? "" : NULL},
		.url = url,
		.avoids_proxy = true,
	};

	if (header.value && strpbrk(header.value, "\r\n"))
		return error_say(error, -EINVAL, "the token has a line break");
	return url ? perform(sources, &service, text, error) : error_no_memory(error);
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

static char *sts_reply_as_json(const char *xml)
{
	static const char *const names[] = {"AccessKeyId", "SecretAccessKey", "SessionToken",
	                                    "Expiration"};
	json_auto_t *document = json_object();
	char text[MAX_DOCUMENT_BYTES];

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (reply_find(xml, names[i], text, sizeof(text)))
			json_object_set_new(document, names[i], json_string(text));
	return json_dumps(document, 0);
}

int aws_ask_sts(struct aws_sources *sources, struct aws_web_identity identity, char **json,
                struct error *error)
{
	AUTO_FREE char *xml = NULL;
	AUTO_FREE char *token = NULL;

	if (!*identity.role_arn)
		return error_say(error, -EINVAL, "needs AWS_ROLE_ARN or role_arn");

	int status = read_token(identity.token_file, aws_profile_folder(sources->profile), &token,
	                        error);

	if (status < 0)
		return status;

	AUTO_FREE char *form = sts_form(identity, token);
	AUTO_FREE char *url = aws_sts_url(sources->profile);

	if (!form || !url)
		return error_no_memory(error);
	struct service_call service = {
		.call = {.method = "POST",
	                 .headers = {{"content-type", "application/x-www-form-urlencoded"}},
	                 .body = form,
	                 .body_bytes = strlen(form),
	                 .think_s = REMOTE_THINKS_LONG_S},
		.url = url,
	};

	status = perform(sources, &service, &xml, error);
	if (status == 0 && !(*json = sts_reply_as_json(xml)))
		status = error_no_memory(error);
	return status;
}

int aws_ask_container(struct aws_sources *sources, const char *address, char **json,
                      struct error *error)
{
	const char *path = aws_environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
	const char *token_path = aws_environment("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
	AUTO_FREE char *filed_token = NULL;
	int status = token_path ? read_token(token_path, NULL, &filed_token, error) : 0;

	if (status < 0)
		return status;
	struct http_header header = {
		"authorization",
		filed_token ?: aws_environment("AWS_CONTAINER_AUTHORIZATION_TOKEN")};

	if (!address)
		address = path ? CONTAINER_ADDRESS
		               : aws_environment("AWS_CONTAINER_CREDENTIALS_FULL_URI");
	if (!address || (path && *path != '/'))
		return error_say(error, -EINVAL,
		                 "needs AWS_CONTAINER_CREDENTIALS_FULL_URI, or "
		                 "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI with a leading slash");
	return ask_metadata(sources, "GET", address, path ? path : "", header, json, error);
}

int aws_ask_instance(struct aws_sources *sources, const char *address, char **json,
                     struct error *error)
{
	AUTO_FREE char *token = NULL;
	AUTO_FREE char *role = NULL;
	int status;

	address = FIRST_OF(address, aws_environment("AWS_EC2_METADATA_SERVICE_ENDPOINT"),
	                   INSTANCE_ADDRESS);
	status = ask_metadata(sources, "PUT", address, "/latest/api/token",
	                      (struct http_header){"x-aws-ec2-metadata-token-ttl-seconds", "60"},
	                      &token, error);
	if (status < 0)
		return status;

	struct http_header header = {"x-aws-ec2-metadata-token", token};

	status = ask_metadata(sources, "GET", address, INSTANCE_ROLES, header, &role, error);
	if (status != 0)
		return status;

	AUTO_FREE char *path = text_format(INSTANCE_ROLES "%.*s", (int)strcspn(role, "\r\n"), role);

	return path ? ask_metadata(sources, "GET", address, path, header, json, error)
	            : error_no_memory(error);
}
