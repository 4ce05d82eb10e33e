/*
 * A call is a series of attempts, each addressed and signed as it starts. That and the reading of
 * replies happen on the HTTP client's thread, so the addresses need no lock.
 */
#include "store/http/remote.h"

#include <assert.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/text.h"
#include "store/s3/s3_address.h"
#include "store/s3/s3_reply.h"

#define DEFAULT_PATIENCE_S 120
#define BRIEF_PATIENCE_NS (15 * NS_PER_S)
#define ATTEMPTS_TO_CONNECT 3
/* A redirect's target may have been one mirror of many. */
#define FAILURES_BEFORE_RESOLVING 3
/* An upload cannot resume, and may travel for longer than the patience. So these do not count. */
#define FREE_UPLOAD_ATTEMPTS 3

#define FIRST_BACKOFF_NS (50 * NS_PER_MS)
#define MAX_BACKOFF_NS (5 * NS_PER_S)

/* A straggler waits this many times longer than is usual, or moves this many times slower. */
#define STRAGGLER_FACTOR 16
#define MIN_STALL_NS NS_PER_S
#define MAX_STALL_NS (30 * NS_PER_S)
#define STALL_BYTES (32 * KIB)

#define UNSIGNED_PAYLOAD "UNSIGNED-PAYLOAD"

struct remote {
	char *name;
	uint64_t patience_ns;
	struct http_client *client;
	struct web_address web;

	/* S3 alone. */
	struct aws_profile *profile;
	struct s3_address s3;
	struct aws_credentials *credentials;
	struct workers *reloader; /* one thread, which unlike the client's may block */
	bool is_anonymous, requester_pays;

	atomic_bool is_established;
	uint64_t usual_wait_ns, usual_bytes_per_s;
	_Atomic uint64_t requests, retries, bytes;
};

static void finish_call(struct remote_call *call, int status)
{
	web_route_reset(&call->route, &call->remote->web);
	aws_keys_release(&call->keys);
	s3_signature_release(&call->signature);
	free(TAKE(call->url));
	call->status = status;
	call->done(call);
}

static bool prepare_for_s3(struct remote *remote, struct remote_call *call)
{
	struct http_exchange *exchange = &call->exchange;
	const char **added = exchange->headers + REMOTE_MAX_HEADERS;

	static_assert(REMOTE_MAX_HEADERS + 2 + S3_SIGNATURE_HEADERS <= HTTP_MAX_HEADERS, "room");
	free(call->url);
	exchange->url = call->url = s3_address_url(&remote->s3, call->query);
	if (!call->url || aws_credentials_get(remote->credentials, &call->keys) < 0)
		return false;
	if (!call->keys.access_key)
		return true;

	*added++ = "x-amz-content-sha256: " UNSIGNED_PAYLOAD;
	*added++ = remote->requester_pays ? "x-amz-request-payer: requester" : NULL;
	if (!s3_signature_make(&call->signature, exchange, UNSIGNED_PAYLOAD, &call->keys,
	                       remote->s3.region, time(NULL)))
		return false;
	memcpy(added, call->signature.headers, sizeof(call->signature.headers));
	return true;
}

static bool is_upload(const struct remote_call *call)
{
	return strcmp(call->method, "PUT") == 0;
}

/* Each failure doubles the allowance, so that a link that is merely slow gets its way. */
static void set_stall_limit(const struct remote *remote, struct remote_call *call)
{
	struct http_exchange *exchange = &call->exchange;
	uint64_t start_ns = clock_now_ns();
	uint64_t left_ns = MAX(call->deadline_ns, start_ns + MIN_STALL_NS) - start_ns;
	uint64_t wait_ns = remote->is_established ? STRAGGLER_FACTOR * remote->usual_wait_ns
	                                          : 3 * MIN_STALL_NS;
	uint64_t stall_ns = MAX(wait_ns, MIN_STALL_NS) << MIN(call->failures, 5);

	stall_ns = is_upload(call) ? MAX_STALL_NS : MIN(stall_ns, MAX_STALL_NS);
	exchange->stall_ns = call->may_be_slow ? left_ns : MIN(stall_ns, left_ns);
	exchange->stall_bytes = call->may_be_slow ? 1 : STALL_BYTES;
	if (call->attempts == 1 && call->range.length > 0)
		exchange->stall_bytes =
			MAX(STALL_BYTES, remote->usual_bytes_per_s / STRAGGLER_FACTOR);
}

static bool prepare_attempt(struct http_exchange *exchange)
{
	struct remote_call *call = CONTAINER_OF(exchange, struct remote_call, exchange);
	struct remote *remote = call->remote;

	remote->requests++;
	memset(exchange->headers, 0, sizeof(exchange->headers));
	memcpy(exchange->headers, call->headers, sizeof(call->headers));
	exchange->method = call->method;
	exchange->body = call->body;
	exchange->body_bytes = call->body_bytes;
	exchange->range = call->range;
	set_stall_limit(remote, call);
	if (remote_is_s3(remote))
		return prepare_for_s3(remote, call);
	web_route_prepare(&call->route, &remote->web, exchange);
	return true;
}

static void reload_and_send(struct job *job)
{
	struct remote_call *call = CONTAINER_OF(job, struct remote_call, job);

	if (aws_credentials_are_due(call->remote->credentials))
		aws_credentials_reload(call->remote->credentials);
	http_submit(call->remote->client, &call->exchange);
}

static void send_call(struct remote_call *call, uint64_t not_before_ns)
{
	struct remote *remote = call->remote;

	call->exchange.not_before_ns = MIN(not_before_ns, call->deadline_ns);
	call->exchange.not_after_ns = call->deadline_ns;
	if (remote_is_s3(remote) && aws_credentials_are_due(remote->credentials))
		workers_post(remote->reloader, &call->job, reload_and_send);
	else
		http_submit(remote->client, &call->exchange);
}

static void renew_patience(struct remote_call *call)
{
	const struct remote *remote = call->remote;
	bool is_brief = call->is_brief || !remote->is_established;

	call->failures = 0;
	call->progress_ns = clock_now_ns();
	call->deadline_ns = call->progress_ns +
	                    MIN(remote->patience_ns, is_brief ? BRIEF_PATIENCE_NS : UINT64_MAX);
}

static void retry_call(struct remote_call *call)
{
	struct remote *remote = call->remote;
	uint64_t now_ns = clock_now_ns(), pause_ns = call->exchange.reply.retry_after_s * NS_PER_S;
	uint64_t backoff_ns = MIN(FIRST_BACKOFF_NS << MIN(call->failures, 16), MAX_BACKOFF_NS);

	if (is_upload(call) && call->attempts <= FREE_UPLOAD_ATTEMPTS)
		renew_patience(call);
	/* A server that names a time is the right one, and so worth the whole patience. */
	if (pause_ns > 0 && !remote->is_established && !call->is_brief)
		call->deadline_ns = pause_ns < remote->patience_ns
		                            ? call->progress_ns + remote->patience_ns
		                            : 0;
	if (now_ns >= call->deadline_ns) {
		error_prefix(&call->error, "giving up after %u attempt%s", call->attempts,
		             call->attempts > 1 ? "s" : "");
		finish_call(call, -ETIMEDOUT);
		return;
	}
	call->failures++;
	call->attempts++;
	remote->retries++;
	/* The hash is a jitter that differs between calls and between machines. */
	send_call(call,
	          now_ns + backoff_ns - XXH3_64bits(&now_ns, sizeof(now_ns)) % (backoff_ns / 2));
}

static uint64_t blend(uint64_t average, uint64_t sample)
{
	return average ? (7 * average + sample) / 8 : sample;
}

static int handle_success(struct remote *remote, struct remote_call *call)
{
	const struct http_reply *reply = &call->exchange.reply;
	bool is_whole = reply->outcome == HTTP_ANSWERED;
	int status = call->check ? call->check(call, &call->error) : is_whole ? 0 : -EAGAIN;

	if (status == -EAGAIN && !is_whole)
		s3_reply_explain(reply, &call->error);
	if (status == -EAGAIN && reply->range_bytes >= STALL_BYTES)
		renew_patience(call);
	if (status < 0)
		return status;

	remote->is_established = true;
	if (reply->range_bytes > 0)
		remote->usual_wait_ns = blend(remote->usual_wait_ns, reply->wait_ns);
	if (reply->range_bytes >= MIB && reply->body_ns > 0)
		remote->usual_bytes_per_s =
			blend(remote->usual_bytes_per_s, 1e9 * reply->range_bytes / reply->body_ns);
	return 0;
}

static bool is_transient(const struct http_reply *reply)
{
	return reply->outcome != HTTP_ANSWERED || reply->retry_after_s > 0 ||
	       reply->status == 408 || reply->status == 429 ||
	       (reply->status >= 500 && reply->status != 501) ||
	       s3_reply_has_code(reply, "@(RequestTimeout|SlowDown|InternalError|BadDigest)");
}

static int handle_s3_refusal(struct remote *remote, struct remote_call *call, int status)
{
	const struct http_reply *reply = &call->exchange.reply;
	char region[sizeof(remote->s3.region)];

	if (remote->is_established && status == -EACCES && !call->is_brief) {
		aws_credentials_distrust(remote->credentials, &call->keys);
		return -EAGAIN;
	}
	if (status == -EACCES && !call->keys.access_key)
		error_prefix(&call->error, "%s",
		             remote->is_anonymous ? "anonymous" : "no credentials were found");
	if (remote->is_established)
		return status;

	const char *named = s3_reply_find(reply, "Region", region, sizeof(region))
	                            ? region
	                            : http_reply_header(reply, "x-amz-bucket-region");

	return s3_address_learn_region(&remote->s3, named, &call->error) ?: status;
}

static int handle_failure(struct remote *remote, struct remote_call *call)
{
	const struct http_reply *reply = &call->exchange.reply;
	int status = s3_reply_explain(reply, &call->error);

	if (reply->outcome == HTTP_CANCELLED)
		return status;
	if (reply->outcome == HTTP_UNREACHABLE && !remote->is_established &&
	    call->attempts >= ATTEMPTS_TO_CONNECT) {
		error_prefix(&call->error, "cannot reach the %s",
		             remote_is_s3(remote) ? "endpoint" : "server");
		return status;
	}
	if (is_transient(reply))
		return -EAGAIN;
	return remote_is_s3(remote) ? handle_s3_refusal(remote, call, status) : status;
}

/* S3's redirects are not followed: that would take the session token to another host. */
static int advance_route(struct remote *remote, struct remote_call *call)
{
	const struct http_reply *reply = &call->exchange.reply;
	bool has_failed_often =
		call->failures == FAILURES_BEFORE_RESOLVING && !call->route.has_resolved;
	bool is_refused = reply->status / 100 != 2 && (!is_transient(reply) || has_failed_often);

	if (remote_is_s3(remote) || reply->outcome == HTTP_CANCELLED)
		return WEB_ARRIVED;
	return web_route_advance(&call->route, &remote->web, &call->exchange, is_refused,
	                         &call->error);
}

static void attempt_done(struct http_exchange *exchange)
{
	struct remote_call *call = CONTAINER_OF(exchange, struct remote_call, exchange);
	struct remote *remote = call->remote;
	const struct http_reply *reply = &exchange->reply;
	bool is_success = reply->status / 100 == 2 && reply->outcome != HTTP_CANCELLED &&
	                  !strstr(reply->text, "<Error>");
	int step = advance_route(remote, call), status = step;

	remote->bytes += reply->range_bytes;
	if (step == WEB_ARRIVED || step == WEB_WAIT)
		status = is_success ? handle_success(remote, call) : handle_failure(remote, call);

	if (step == WEB_SEND_AGAIN)
		send_call(call, 0);
	else if (step == WEB_WAIT || status == -EAGAIN)
		retry_call(call);
	else
		finish_call(call, status);
}

void remote_submit(struct remote *remote, struct remote_call *call)
{
	call->remote = remote;
	call->exchange.prepare = prepare_attempt;
	call->exchange.done = attempt_done;
	call->attempts = 1;
	renew_patience(call);
	send_call(call, 0);
}

static void wake_caller(struct remote_call *call)
{
	sem_post(&call->finished);
}

int remote_perform(struct remote *remote, struct remote_call *call)
{
	struct timespec until;

	sem_init(&call->finished, 0, 0);
	call->done = wake_caller;
	remote_submit(remote, call);
	do {
		uint64_t until_ns = clock_now_ns() + 100 * NS_PER_MS;

		if (call->interrupted && *call->interrupted)
			remote_cancel(remote);
		until = (struct timespec){until_ns / NS_PER_S, until_ns % NS_PER_S};
	} while (sem_clockwait(&call->finished, CLOCK_MONOTONIC, &until) < 0);
	sem_destroy(&call->finished);
	return call->status;
}

void remote_call_release(struct remote_call *call)
{
	http_reply_release(&call->exchange.reply);
}

/* A container often inherits these from its host, without the files that they name. */
static const char *inherited_ca_bundle(void)
{
	static const char *const variables[] = {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
	                                        "SSL_CERT_FILE", "SSL_CERT_DIR"};

	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const char *path = getenv(variables[i]);

		if (path && access(path, F_OK) == 0)
			return path;
	}
	return NULL;
}

static int create_client(struct remote *remote, const struct store_options *options,
                         const char *profile_ca_bundle, struct error *error)
{
	return http_client_create(FIRST_OF(options->ca_bundle, aws_environment("AWS_CA_BUNDLE"),
	                                   profile_ca_bundle, inherited_ca_bundle()),
	                          &remote->client, error);
}

static int open_s3(struct remote *remote, const char *location, const struct store_options *options,
                   struct error *error)
{
	int status = aws_profile_load(options->s3.profile, &remote->profile, error);

	if (status == 0)
		status = s3_address_parse(location, &options->s3, remote->profile, &remote->s3,
		                          error);
	if (status == 0)
		status = create_client(remote, options,
		                       aws_profile_get(remote->profile, "ca_bundle"), error);
	if (status < 0)
		return status;
	remote->name = strdup(location);
	remote->is_anonymous = options->s3.anonymous;
	remote->requester_pays = options->s3.requester_pays;
	if (!remote->name || workers_create(1, &remote->reloader) < 0)
		return error_no_memory(error);
	return aws_credentials_create(&options->s3, remote->profile, remote->client,
	                              remote->patience_ns, &remote->credentials, error);
}

static int open_web(struct remote *remote, const char *url, const struct store_options *options,
                    struct error *error)
{
	if (fnmatch("http?(s)://*", url, FNM_EXTMATCH | FNM_CASEFOLD) != 0)
		return error_say(error, -EINVAL,
		                 "%.*s:// is not supported: give a path, an http(s):// URL, or "
		                 "s3://BUCKET/KEY with the store's address in s3_endpoint",
		                 (int)strcspn(url, ":"), url);

	int status = web_address_parse(url, options->bearer_token_file, &remote->web, error);

	if (status < 0)
		return status;
	remote->name = http_url_without_secrets(url);
	return remote->name ? create_client(remote, options, NULL, error) : error_no_memory(error);
}

int remote_open(const char *location, const struct store_options *options, struct remote **out,
                struct error *error)
{
	AUTO(remote) remote = calloc(1, sizeof(*remote));

	if (!remote)
		return error_no_memory(error);
	remote->patience_ns = (options->patience_s ?: DEFAULT_PATIENCE_S) * NS_PER_S;

	int status = strncasecmp(location, "s3://", 5) == 0
	                     ? open_s3(remote, location, options, error)
	                     : open_web(remote, location, options, error);

	if (status == 0)
		*out = TAKE(remote);
	return status;
}

void remote_cancel(struct remote *remote)
{
	if (remote->credentials)
		aws_credentials_cancel(remote->credentials);
	http_client_cancel(remote->client);
}

void remote_resume(struct remote *remote)
{
	http_client_resume(remote->client);
}

void remote_close(struct remote *remote)
{
	if (!remote)
		return;
	workers_destroy(remote->reloader);
	http_client_destroy(remote->client);
	aws_credentials_free(remote->credentials);
	s3_address_release(&remote->s3);
	aws_profile_free(remote->profile);
	web_address_release(&remote->web);
	free(remote->name);
	free(remote);
}

const char *remote_name(const struct remote *remote)
{
	return remote->name;
}

bool remote_is_s3(const struct remote *remote)
{
	return remote->credentials != NULL;
}

struct remote_counters remote_count(struct remote *remote)
{
	return (struct remote_counters){remote->requests, remote->retries, remote->bytes};
}
