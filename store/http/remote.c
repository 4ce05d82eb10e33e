/*
 * A call is a series of attempts, each addressed and signed as it starts. One thread does all of
 * that. A call is in one of its lists: submitted, waiting until it is due, or running.
 */
#include "store/http/remote.h"

#include <string.h>
#include <xxhash.h>

#include "base/thread.h"
#include "store/http/reply.h"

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
/* A range cache fetches a whole slice first, and nginx looks twice a second at another's fetch. */
#define CACHE_THINKS_S 5

/* How often calls are looked at, to see whether they have stalled or been cancelled. */
#define WATCH_NS (100 * NS_PER_MS)

static void finish_call(struct remote_call *call, int status)
{
	list_remove(&call->link);
	call->status = status;
	call->done(call);
}

static void schedule_attempt(struct remote_call *call, uint64_t due_ns)
{
	call->due_ns = due_ns;
	list_remove(&call->link);
	list_append(&call->remote->waiting, &call->link);
}

static bool is_cancelled(const struct remote_call *call)
{
	return call->cancelled && *call->cancelled;
}

static bool is_upload(const struct remote_call *call)
{
	return strcmp(call->method, "PUT") == 0;
}

/*
 * The kernel may queue readers behind each other, and each would use up a patience of its own. So
 * once one has run out, calls get little, until one makes headway or as much time has passed again.
 */
static void renew_patience(struct remote_call *call)
{
	const struct remote *remote = call->remote;
	uint64_t now_ns = clock_now_ns(), patience_ns = remote->patience_ns;

	if (call->is_brief || !remote->is_established)
		patience_ns = MIN(patience_ns, BRIEF_PATIENCE_NS);
	else if (now_ns < remote->outage_until_ns)
		patience_ns = MIN(patience_ns / 16, NS_PER_S);
	call->failures = 0;
	call->progress_ns = now_ns;
	call->deadline_ns = now_ns + patience_ns;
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
	if (now_ns >= call->deadline_ns && !is_cancelled(call)) {
		if (call->deadline_ns == call->progress_ns + remote->patience_ns)
			remote->outage_until_ns = now_ns + remote->patience_ns;
		error_prefix(&call->error, "giving up after %u attempt%s", call->attempts,
		             call->attempts > 1 ? "s" : "");
		finish_call(call, -ETIMEDOUT);
		return;
	}
	call->failures++;
	call->attempts++;
	remote->retries++;
	/* The hash is a jitter that differs between calls and between machines. */
	schedule_attempt(call, now_ns + backoff_ns -
	                               XXH3_64bits(&now_ns, sizeof(now_ns)) % (backoff_ns / 2));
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
		reply_explain(reply, &call->error);
	if (status == 0 || reply->range_bytes >= STALL_BYTES)
		remote->outage_until_ns = 0;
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
	       reply_has_code(reply, "@(RequestTimeout|SlowDown|Throttling*|InternalError|"
	                             "BadDigest|IDPCommunicationError)");
}

static int judge_failure(const struct remote *remote, struct remote_call *call)
{
	const struct http_reply *reply = &call->exchange.reply;
	int status = reply_explain(reply, &call->error);

	if (reply->outcome == HTTP_UNREACHABLE && !remote->is_established &&
	    call->attempts >= ATTEMPTS_TO_CONNECT) {
		error_prefix(&call->error, "cannot reach the %s", remote->operations->server);
		return status;
	}
	return is_transient(reply) ? -EAGAIN : status;
}

/* Only the origin's word counts against a call: the cache may be dead, stale or set up wrongly. */
static int judge_cache(struct remote *remote, struct remote_call *call, bool is_success)
{
	const struct http_reply *reply = &call->exchange.reply;
	/* nginx follows a truncated slice with the next, so a body that falls short is no prefix.
	 */
	int status = is_success && reply->outcome == HTTP_ANSWERED
	                     ? handle_success(remote, call)
	                     : reply_explain(reply, &call->error);

	if (status == 0)
		range_cache_note_success(&remote->cache, reply->range_bytes);
	else if (!is_cancelled(call))
		range_cache_note_failure(&remote->cache, reply, call->checkpoint_ns,
		                         status == -ESTALE ? "it has another version"
		                                           : call->error.message);
	call->cache_tag = 0;
	renew_patience(call);
	return status == 0 ? 0 : REMOTE_SEND_AGAIN;
}

static int judge_origin(struct remote *remote, struct remote_call *call, bool is_success)
{
	const struct http_reply *reply = &call->exchange.reply;
	int status = is_success ? 0 : judge_failure(remote, call);

	if (reply->status != 0)
		rate_limit_count_reply(&remote->rate, clock_now_ns(),
		                       reply->status == 429 || reply->status == 503,
		                       reply->retry_after_s * NS_PER_S);
	if (remote->operations->steer)
		status = remote->operations->steer(call, status);
	return status ?: handle_success(remote, call);
}

static void end_attempt(struct remote *remote, struct remote_call *call)
{
	const struct http_reply *reply = &call->exchange.reply;
	bool is_success = reply->status / 100 == 2 && !strstr(reply->text, "<Error>");
	int status = (call->is_at_cache ? judge_cache : judge_origin)(remote, call, is_success);

	remote->running_count--;
	remote->bytes += reply->range_bytes;
	if (status == REMOTE_SEND_AGAIN)
		schedule_attempt(call, 0);
	else if (status == -EAGAIN)
		retry_call(call);
	else
		finish_call(call, status);
}

static void break_off_attempt(struct remote *remote, struct remote_call *call, const char *cause)
{
	http_break_off(remote->client, &call->exchange, cause);
	end_attempt(remote, call);
}

/* Each failure doubles the allowance, so that a link that is merely slow gets its way. */
static void set_stall_limit(const struct remote *remote, struct remote_call *call)
{
	uint64_t start_ns = clock_now_ns();
	uint64_t left_ns = MAX(call->deadline_ns, start_ns + MIN_STALL_NS) - start_ns;
	uint64_t wait_ns = remote->is_established ? STRAGGLER_FACTOR * remote->usual_wait_ns
	                                          : 3 * MIN_STALL_NS;
	uint64_t stall_ns = MAX(wait_ns, MIN_STALL_NS) << MIN(call->failures, 5);
	unsigned think_s = call->is_at_cache ? CACHE_THINKS_S : call->think_s;

	stall_ns = is_upload(call) ? MAX_STALL_NS : MIN(stall_ns, MAX_STALL_NS);
	stall_ns = MAX(stall_ns, think_s * NS_PER_S << MIN(call->failures, 5));
	call->stall_ns = MIN(stall_ns, left_ns);
	call->stall_bytes = think_s ? 1 : STALL_BYTES;
	if (call->attempts == 1 && call->range.length > 0 && !call->is_at_cache)
		call->stall_bytes = MAX(STALL_BYTES, remote->usual_bytes_per_s / STRAGGLER_FACTOR);
	call->checkpoint_ns = start_ns;
	call->checkpoint_bytes = 0;
}

static bool has_stalled(struct remote_call *call, uint64_t now_ns)
{
	uint64_t bytes = http_moved_bytes(&call->exchange);

	if (bytes >= call->checkpoint_bytes + call->stall_bytes) {
		call->checkpoint_bytes = bytes;
		call->checkpoint_ns = now_ns;
	}
	return now_ns > call->checkpoint_ns + call->stall_ns;
}

static void start_attempt(struct remote *remote, struct remote_call *call)
{
	struct http_request *request = &call->exchange.request;
	bool has_memory = true;

	list_remove(&call->link);
	list_append(&remote->running, &call->link);
	remote->running_count++;
	remote->requests++;
	set_stall_limit(remote, call);

	http_exchange_release(&call->exchange);
	request->method = call->method;
	request->body = call->body;
	request->body_bytes = call->body_bytes;
	request->range = call->range;
	request->max_text_bytes = call->max_text_bytes;
	for (size_t i = 0; i < REMOTE_MAX_HEADERS; i++)
		has_memory &=
			http_add_header(request, call->headers[i].name, call->headers[i].value);
	if (!has_memory || !remote->operations->prepare(call, request) ||
	    (call->is_at_cache && !range_cache_divert(&remote->cache, request, call->cache_tag)) ||
	    !http_start(remote->client, &call->exchange))
		break_off_attempt(remote, call, "out of memory");
}

/* Returns when the next call is due. Nothing holds one back beyond its deadline. */
static uint64_t start_due_calls(struct remote *remote, uint64_t now_ns)
{
	uint64_t next_ns = NEVER_NS;

	LIST_FOR_EACH(link, &remote->waiting) {
		struct remote_call *call = CONTAINER_OF(link, struct remote_call, link);
		/* The rate is the origin's concern. */
		bool is_limited = !call->cache_tag || !range_cache_is_up(&remote->cache);
		uint64_t turn_ns = is_limited ? remote->rate.next_start_ns : 0;
		uint64_t due_ns = MIN(MAX(call->due_ns, turn_ns), call->deadline_ns);

		if (remote->running_count == HTTP_MAX_CONNECTIONS)
			break;
		if (is_cancelled(call)) {
			finish_call(call, error_say(&call->error, -ECANCELED, "cancelled"));
		} else if (due_ns > now_ns) {
			next_ns = MIN(next_ns, due_ns);
		} else {
			call->is_at_cache =
				call->cache_tag && range_cache_admits(&remote->cache, now_ns);
			if (!call->is_at_cache)
				rate_limit_count_start(&remote->rate, now_ns);
			start_attempt(remote, call);
		}
	}
	return next_ns;
}

static void watch_running_calls(struct remote *remote, uint64_t now_ns)
{
	LIST_FOR_EACH(link, &remote->running) {
		struct remote_call *call = CONTAINER_OF(link, struct remote_call, link);

		if (is_cancelled(call))
			break_off_attempt(remote, call, "cancelled");
		else if (has_stalled(call, now_ns))
			break_off_attempt(remote, call, "the server does not answer");
	}
}

static void admit_submitted_calls(struct remote *remote)
{
	AUTO_LOCK(&remote->lock);
	LIST_FOR_EACH(link, &remote->submitted) {
		struct remote_call *call = CONTAINER_OF(link, struct remote_call, link);

		call->attempts = 1;
		renew_patience(call);
		schedule_attempt(call, 0);
	}
}

static void *remote_run(void *argument)
{
	struct remote *remote = argument;
	struct http_exchange *ended;

	for (uint64_t watch_ns = 0; remote->is_running;) {
		admit_submitted_calls(remote);

		uint64_t now_ns = clock_now_ns();

		if (now_ns >= watch_ns) {
			watch_running_calls(remote, now_ns);
			watch_ns = now_ns + WATCH_NS;
		}
		uint64_t due_ns = start_due_calls(remote, now_ns);
		bool is_idle = list_is_empty(&remote->waiting) && list_is_empty(&remote->running);

		http_client_serve(remote->client, is_idle ? NEVER_NS : MIN(due_ns, watch_ns));
		while ((ended = http_client_take_ended(remote->client)))
			end_attempt(remote, CONTAINER_OF(ended, struct remote_call, exchange));
	}
	return NULL;
}

void remote_submit(struct remote *remote, struct remote_call *call)
{
	call->remote = remote;
	AUTO_LOCK(&remote->lock);
	if (list_is_empty(&remote->submitted))
		http_client_wake(remote->client);
	list_append(&remote->submitted, &call->link);
}

static void wake_caller(struct remote_call *call)
{
	sem_post(&call->finished);
}

int remote_perform(struct remote *remote, struct remote_call *call)
{
	sem_init(&call->finished, 0, 0);
	call->done = wake_caller;
	remote_submit(remote, call);
	TEMP_FAILURE_RETRY(sem_wait(&call->finished));
	sem_destroy(&call->finished);
	return call->status;
}

void remote_count(const struct remote *remote, struct store_counters *counters)
{
	counters->requests = remote->requests;
	counters->retries = remote->retries;
	counters->bytes = remote->bytes;
	counters->range_cache_bytes = remote->cache.bytes;
	counters->range_cache_failures = remote->cache.failures;
}

void remote_call_release(struct remote_call *call)
{
	http_exchange_release(&call->exchange);
	free(call->route.url);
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

int remote_start(struct remote *remote, const struct store_options *options,
                 const char *profile_ca_bundle, struct error *error)
{
	const char *variable = getenv("AWS_CA_BUNDLE");
	const char *aws_ca_bundle = variable && *variable ? variable : profile_ca_bundle;
	int status = http_client_create(options->ca_bundle ?: aws_ca_bundle ?: inherited_ca_bundle(),
	                                &remote->client, error);

	if (status < 0)
		return status;
	remote->patience_ns = (options->patience_s ?: DEFAULT_PATIENCE_S) * NS_PER_S;
	pthread_mutex_init(&remote->lock, NULL);
	list_init(&remote->submitted);
	list_init(&remote->waiting);
	list_init(&remote->running);
	remote->is_running = true;
	status = thread_start(&remote->thread, "http", remote_run, remote);
	remote->is_running = status == 0;
	return status < 0 ? error_set(error, status, "cannot start a thread") : 0;
}

void remote_close(struct remote *remote)
{
	if (!remote)
		return;
	if (atomic_exchange(&remote->is_running, false)) {
		http_client_wake(remote->client);
		pthread_join(remote->thread, NULL);
	}
	http_client_destroy(remote->client);
	if (remote->operations->close)
		remote->operations->close(remote);
	range_cache_close(&remote->cache);
	free(remote->name);
	free(remote);
}
