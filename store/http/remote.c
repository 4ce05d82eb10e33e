#include "store/http/remote.h"

#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/text.h"
#include "store/s3/s3_address.h"
#include "store/s3/s3_reply.h"

#define DEFAULT_PATIENCE_S 120
#define BRIEF_PATIENCE_NS (15 * NS_PER_S)
#define ATTEMPTS_TO_CONNECT 3
/* An upload cannot resume, and may travel for longer than the patience. So these do not count. */
#define FREE_UPLOAD_ATTEMPTS 3

#define FIRST_BACKOFF_NS (50 * NS_PER_MS)
#define MAX_BACKOFF_NS (5 * NS_PER_S)

/* A straggler waits this many times longer than is usual, or moves this many times slower. */
#define STRAGGLER_FACTOR 16
#define MIN_STALL_NS NS_PER_S
#define MAX_STALL_NS (30 * NS_PER_S)
#define STALL_BYTES (32 * KIB)

struct remote {
	char *name;
	uint64_t patience_ns;
	struct http_client *client;
	struct workers *helper; /* one thread, which unlike the client's may block */

	/* S3 alone. */
	struct aws_profile *profile;
	struct s3_address address;
	struct aws_credentials *credentials;
	bool lacks_credentials;

	pthread_mutex_t lock;
	pthread_cond_t performed;
	char *url;
	char *shortcut; /* where the URL last redirected to */

	atomic_bool is_established;
	_Atomic uint64_t usual_wait_ns, usual_bytes_per_s;
	_Atomic uint64_t requests, retries, bytes;
};

static void finish_call(struct remote_call *call, int status)
{
	aws_keys_release(&call->keys);
	free(TAKE(call->url));
	free(TAKE(call->token_header));
	call->status = status;
	call->done(call);
}

static int address_call(struct remote *remote, struct remote_call *call)
{
	free(call->url);
	pthread_mutex_lock(&remote->lock);
	call->took_shortcut = remote->shortcut != NULL;
	call->url = text_format("%s%s%s", remote->shortcut ? remote->shortcut : remote->url,
	                        call->query ? "?" : "", call->query ? call->query : "");
	pthread_mutex_unlock(&remote->lock);
	call->exchange.url = call->url;
	/* A redirect would take the session token to another host. */
	call->exchange.follows_redirects = !remote->credentials;
	return call->url ? 0 : -ENOMEM;
}

static int sign_call(struct remote *remote, struct remote_call *call)
{
	struct http_exchange *exchange = &call->exchange;

	free(TAKE(call->token_header));
	if (aws_credentials_get(remote->credentials, &call->keys) < 0)
		return -ENOMEM;
	if (call->keys.token &&
	    !(call->token_header = text_format("x-amz-security-token: %s", call->keys.token)))
		return -ENOMEM;
	exchange->access_key = call->keys.access_key;
	exchange->secret_key = call->keys.secret_key;
	exchange->region = remote->address.region;
	exchange->headers[REMOTE_MAX_HEADERS] = "x-amz-content-sha256: UNSIGNED-PAYLOAD";
	exchange->headers[REMOTE_MAX_HEADERS + 1] = call->token_header;
	return 0;
}

static bool is_upload(const struct remote_call *call)
{
	return strcmp(call->exchange.method, "PUT") == 0;
}

/* Each failure doubles the allowance, so that a link that is merely slow gets its way. */
static void set_stall_limit(const struct remote *remote, struct remote_call *call)
{
	struct http_exchange *exchange = &call->exchange;
	uint64_t start_ns = MAX(clock_now_ns(), exchange->not_before_ns);
	uint64_t left_ns = MAX(call->deadline_ns, start_ns + MIN_STALL_NS) - start_ns;
	uint64_t wait_ns = remote->is_established ? STRAGGLER_FACTOR * remote->usual_wait_ns
	                                          : 3 * MIN_STALL_NS;
	uint64_t stall_ns = MAX(wait_ns, MIN_STALL_NS) << MIN(call->failures, 5);

	stall_ns = is_upload(call) ? MAX_STALL_NS : MIN(stall_ns, MAX_STALL_NS);
	exchange->stall_ns = call->may_be_slow ? left_ns : MIN(stall_ns, left_ns);
	exchange->stall_bytes = call->may_be_slow ? 1 : STALL_BYTES;
	if (call->attempts == 0 && exchange->range_buffer)
		exchange->stall_bytes =
			MAX(STALL_BYTES, remote->usual_bytes_per_s / STRAGGLER_FACTOR);
}

static void fail_for_memory(struct job *job)
{
	struct remote_call *call = CONTAINER_OF(job, struct remote_call, job);

	finish_call(call, error_no_memory(&call->error));
}

static void send_now(struct remote_call *call)
{
	struct remote *remote = call->remote;

	if (address_call(remote, call) < 0 ||
	    (remote->credentials && sign_call(remote, call) < 0)) {
		workers_post(remote->helper, &call->job, fail_for_memory);
		return;
	}
	set_stall_limit(remote, call);
	remote->requests++;
	remote->retries += call->attempts++ > 0;
	http_submit(remote->client, &call->exchange);
}

static void reload_and_send(struct job *job)
{
	struct remote_call *call = CONTAINER_OF(job, struct remote_call, job);

	if (aws_credentials_are_due(call->remote->credentials))
		aws_credentials_reload(call->remote->credentials);
	send_now(call);
}

static void send_call(struct remote_call *call)
{
	struct remote *remote = call->remote;

	if (remote->credentials && aws_credentials_are_due(remote->credentials))
		workers_post(remote->helper, &call->job, reload_and_send);
	else
		send_now(call);
}

static void renew_patience(struct remote_call *call)
{
	const struct remote *remote = call->remote;
	bool is_brief = call->is_brief || !remote->is_established;

	call->failures = 0;
	call->deadline_ns = clock_now_ns() + (is_brief ? MIN(remote->patience_ns, BRIEF_PATIENCE_NS)
	                                               : remote->patience_ns);
}

static void retry_call(struct remote_call *call)
{
	uint64_t now_ns = clock_now_ns();
	uint64_t backoff_ns = MIN(FIRST_BACKOFF_NS << MIN(call->failures, 16), MAX_BACKOFF_NS);

	if (is_upload(call) && call->attempts <= FREE_UPLOAD_ATTEMPTS)
		renew_patience(call);
	if (now_ns >= call->deadline_ns) {
		error_prefix(&call->error, "giving up after %u attempts", call->attempts);
		finish_call(call, -ETIMEDOUT);
		return;
	}
	backoff_ns = backoff_ns / 2 + arc4random_uniform(backoff_ns / 2);
	call->failures++;
	call->exchange.not_before_ns = MIN(now_ns + backoff_ns, call->deadline_ns);
	send_call(call);
}

static void replace_url(struct remote *remote, char **url, char *replacement)
{
	pthread_mutex_lock(&remote->lock);
	free(*url);
	*url = replacement;
	pthread_mutex_unlock(&remote->lock);
}

static uint64_t blend(uint64_t average, uint64_t sample)
{
	return average ? (7 * average + sample) / 8 : sample;
}

static int judge_success(struct remote *remote, struct remote_call *call)
{
	struct http_reply *reply = &call->exchange.reply;
	bool is_whole = reply->outcome == HTTP_ANSWERED;
	int status = call->inspect ? call->inspect(call) : is_whole ? 0 : -EAGAIN;

	if (status == -EAGAIN && !is_whole)
		s3_reply_explain(reply, &call->error);
	if (status == -EAGAIN && reply->range_bytes >= STALL_BYTES)
		renew_patience(call);
	if (status < 0)
		return status;

	remote->is_established = true;
	if (reply->final_url)
		replace_url(remote, &remote->shortcut, TAKE(reply->final_url));
	if (reply->range_bytes > 0)
		remote->usual_wait_ns = blend(remote->usual_wait_ns, reply->wait_ns);
	if (reply->range_bytes >= MIB && reply->body_ns > 0)
		remote->usual_bytes_per_s =
			blend(remote->usual_bytes_per_s, 1e9 * reply->range_bytes / reply->body_ns);
	return 0;
}

/* Returns 0 if the reply names no other region. */
static int follow_region(struct remote *remote, struct remote_call *call)
{
	const struct http_reply *reply = &call->exchange.reply;
	struct s3_address moved = remote->address;
	char region[sizeof(moved.region)];

	s3_reply_find(reply, "Region", region, sizeof(region));
	if (!s3_address_set_region(&moved, *region ? region : reply->bucket_region) ||
	    strcmp(moved.region, remote->address.region) == 0)
		return 0;
	if (moved.region_was_given)
		return error_say(&call->error, -EINVAL, "the bucket is in region %s, not in %s",
		                 moved.region, remote->address.region);

	char *url = s3_address_url(&moved);

	if (!url)
		return error_no_memory(&call->error);
	moved.region_was_given = true;
	remote->address = moved;
	replace_url(remote, &remote->url, url);
	return -EAGAIN;
}

static bool is_passing(const struct http_reply *reply)
{
	return reply->status == 408 || reply->status == 429 ||
	       (reply->status >= 500 && reply->status != 501) ||
	       s3_reply_has_code(reply, "@(RequestTimeout|SlowDown|InternalError)");
}

static int judge_refusal(struct remote *remote, struct remote_call *call)
{
	const struct http_reply *reply = &call->exchange.reply;
	int status = s3_reply_explain(reply, &call->error);

	if (call->took_shortcut) {
		replace_url(remote, &remote->shortcut, NULL);
		return -EAGAIN;
	}
	if (reply->outcome == HTTP_UNREACHABLE && !remote->is_established &&
	    call->attempts >= ATTEMPTS_TO_CONNECT) {
		error_prefix(&call->error, "cannot reach the %s",
		             remote->credentials ? "endpoint" : "server");
		return status;
	}
	if (reply->outcome != HTTP_ANSWERED || is_passing(reply))
		return -EAGAIN;
	if (!remote->credentials)
		return status;

	if (remote->is_established && status == -EACCES && !call->is_brief) {
		aws_credentials_distrust(remote->credentials, &call->keys);
		return -EAGAIN;
	}
	int moved = remote->is_established ? 0 : follow_region(remote, call);

	if (moved == 0 && status == -EACCES && !call->keys.access_key)
		error_prefix(&call->error, "%s",
		             remote->lacks_credentials ? "no credentials were found" : "anonymous");
	return moved < 0 ? moved : status;
}

static void attempt_done(struct http_exchange *exchange)
{
	struct remote_call *call = CONTAINER_OF(exchange, struct remote_call, exchange);
	const struct http_reply *reply = &exchange->reply;
	int status;

	call->remote->bytes += reply->range_bytes;
	if (reply->outcome == HTTP_CANCELLED)
		status = s3_reply_explain(reply, &call->error);
	else if (reply->status / 100 == 2 && !strstr(reply->text, "<Error>"))
		status = judge_success(call->remote, call);
	else
		status = judge_refusal(call->remote, call);

	if (status == -EAGAIN)
		retry_call(call);
	else
		finish_call(call, status);
}

void remote_submit(struct remote *remote, struct remote_call *call)
{
	call->remote = remote;
	call->exchange.done = attempt_done;
	call->exchange.not_before_ns = 0;
	call->attempts = 0;
	renew_patience(call);
	send_call(call);
}

static void wake_caller(struct remote_call *call)
{
	struct remote *remote = call->remote;

	pthread_mutex_lock(&remote->lock);
	call->is_awaited = false;
	pthread_cond_broadcast(&remote->performed);
	pthread_mutex_unlock(&remote->lock);
}

int remote_perform(struct remote *remote, struct remote_call *call)
{
	call->is_awaited = true;
	call->done = wake_caller;
	remote_submit(remote, call);

	pthread_mutex_lock(&remote->lock);
	while (call->is_awaited) {
		if (call->interrupted && *call->interrupted)
			remote_cancel(remote);
		clock_wait_until(&remote->performed, &remote->lock,
		                 clock_now_ns() + 100 * NS_PER_MS);
	}
	pthread_mutex_unlock(&remote->lock);
	return call->status;
}

void remote_call_release(struct remote_call *call)
{
	http_reply_release(&call->exchange.reply);
}

static int open_s3(struct remote *remote, const char *location, const struct store_options *options,
                   struct error *error)
{
	int status = aws_profile_load(options->s3.profile, &remote->profile, error);

	if (status == 0)
		status = s3_address_parse(location, &options->s3, remote->profile, &remote->address,
		                          error);
	if (status < 0)
		return status;
	remote->name = strdup(location);
	remote->url = s3_address_url(&remote->address);
	remote->lacks_credentials = !options->s3.anonymous;
	if (!remote->name || !remote->url)
		return error_no_memory(error);

	status = http_client_create(FIRST_OF(options->ca_bundle, aws_environment("AWS_CA_BUNDLE"),
	                                     aws_profile_get(remote->profile, "ca_bundle")),
	                            &remote->client, error);
	if (status < 0)
		return status;
	return aws_credentials_create(&options->s3, remote->profile, remote->client,
	                              remote->patience_ns, &remote->credentials, error);
}

static int open_web(struct remote *remote, const char *url, const struct store_options *options,
                    struct error *error)
{
	remote->name = http_url_without_secrets(url);
	if (!remote->name)
		return error_say(error, -EINVAL, "the image's URL is malformed (a space is %%20)");
	remote->url = strdup(url);
	if (!remote->url)
		return error_no_memory(error);
	return http_client_create(FIRST_OF(options->ca_bundle, aws_environment("AWS_CA_BUNDLE"),
	                                   aws_environment("CURL_CA_BUNDLE")),
	                          &remote->client, error);
}

int remote_open(const char *location, const struct store_options *options, struct remote **out,
                struct error *error)
{
	AUTO(remote) remote = calloc(1, sizeof(*remote));

	if (!remote || workers_create(1, &remote->helper) < 0)
		return error_no_memory(error);
	pthread_mutex_init(&remote->lock, NULL);
	pthread_cond_init(&remote->performed, NULL);
	remote->patience_ns =
		(options->patience_s ? options->patience_s : DEFAULT_PATIENCE_S) * NS_PER_S;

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
	workers_destroy(remote->helper);
	http_client_destroy(remote->client);
	aws_credentials_free(remote->credentials);
	s3_address_release(&remote->address);
	aws_profile_free(remote->profile);
	free(remote->shortcut);
	free(remote->url);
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
