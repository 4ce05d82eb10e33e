/* An image on S3 or a web server: each request is one ranged GET, pinned to one version. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "store/backend.h"
#include "store/http/web_remote.h"
#include "store/s3/s3_remote.h"

/* The request that learns the size brings this much, which holds an image's superblock. */
#define HEAD_BYTES 4096

struct remote_store {
	struct store store;
	struct remote *remote;
	char *version; /* the ETag or else the time of the last change; may be empty */
	size_t head_bytes;
	uint8_t head[HEAD_BYTES];
};

struct ranged_get {
	struct remote_call call; /* its range is what is still missing */
	struct store_request *request;
};

struct content_range {
	uint64_t first, last, total;
};

static struct remote_store *remote_of(struct store *store)
{
	return CONTAINER_OF(store, struct remote_store, store);
}

static bool parse_content_range(const struct http_reply *reply, struct content_range *range)
{
	return reply->status == 206 &&
	       sscanf(http_reply_header(reply, "Content-Range"),
	              "bytes %" SCNu64 "-%" SCNu64 "/%" SCNu64, &range->first, &range->last,
	              &range->total) == 3 &&
	       range->first <= range->last && range->last < range->total &&
	       range->total <= INT64_MAX && reply->range_bytes <= range->last - range->first + 1;
}

static const char *version_of(const struct http_reply *reply)
{
	const char *etag = http_reply_header(reply, "ETag");

	return *etag ? etag : http_reply_header(reply, "Last-Modified");
}

static int say_no_ranges(const struct http_reply *reply, int status, struct error *error)
{
	if (strncasecmp(http_reply_header(reply, "Content-Type"), "text/html", 9) == 0)
		return error_say(error, status, "the server sends a web page, not the file itself");
	return error_say(error, status, "the server ignores requests for byte ranges");
}

/* Bytes count only once their reply has proved to be of the right version and the right range. */
static int check_range(struct remote_call *call, struct error *error)
{
	const struct ranged_get *get = CONTAINER_OF(call, struct ranged_get, call);
	const struct remote_store *object = remote_of(get->request->store);
	const struct http_reply *reply = &call->exchange.reply;
	bool is_same_version = strcmp(version_of(reply), object->version) == 0;
	struct content_range range;

	if (reply->outcome != HTTP_ANSWERED && reply->range_bytes == 0)
		return -EAGAIN;
	/* OSS answers a range that passes the end of a new, shorter object with all of it. */
	if (!parse_content_range(reply, &range) || range.first != call->range.offset)
		return is_same_version || !*version_of(reply) ? say_no_ranges(reply, -EAGAIN, error)
		                                              : -ESTALE;
	if (range.total != object->store.size || !is_same_version)
		return -ESTALE;

	call->range.offset += reply->range_bytes;
	call->range.buffer += reply->range_bytes;
	call->range.length -= reply->range_bytes;
	if (call->range.length > 0)
		return error_say(error, -EAGAIN, "the server sends less than was asked for");
	return 0;
}

static void get_done(struct remote_call *call)
{
	struct ranged_get *get = CONTAINER_OF(call, struct ranged_get, call);
	struct store_request *request = get->request;
	const char *name = request->store->name;
	int status = call->status;

	if (status == -ENOENT)
		status = error_say(&request->error, -ESTALE, "%s was deleted while in use", name);
	else if (status == -ESTALE || call->exchange.reply.status == 416)
		status = error_say(&request->error, -ESTALE, "%s was replaced while in use", name);
	else if (status < 0)
		error_format(&request->error, 0, "cannot read %s: %s", name, call->error.message);
	remote_call_release(call);
	free(get);
	store_finish(request, status);
}

static void remote_store_submit(struct store *store, struct store_request *request)
{
	struct remote_store *object = remote_of(store);
	struct ranged_get *get;

	if (!(request->flags & STORE_FRESH) &&
	    request->offset + request->length <= object->head_bytes) {
		request->was_cached = true;
		memcpy(request->buffer, object->head + request->offset, request->length);
		store_finish_soon(request, 0);
		return;
	}
	get = malloc(sizeof(*get));
	if (!get) {
		store_finish_soon(request, error_no_memory(&request->error));
		return;
	}
	get->request = request;
	get->call = (struct remote_call){
		.method = "GET",
		.range = {request->offset, request->length, request->buffer},
		.cancelled = &store->cancelled,
		.check = check_range,
		.done = get_done,
	};
	remote_submit(object->remote, &get->call);
}

/* Many servers refuse HEAD, or a range that counts from the end. All know this request. */
static int read_head(struct remote_store *object, struct error *error)
{
	AUTO_CALL call = {.method = "GET", .range = {0, HEAD_BYTES, object->head}};
	const struct http_reply *reply = &call.exchange.reply;
	struct content_range range;
	int status = remote_perform(object->remote, &call);

	if (reply->status == 416)
		return error_say(error, -ERANGE, "it is empty");
	if (status < 0)
		return error_say(error, status, "%s", call.error.message);
	if (!parse_content_range(reply, &range) || range.first != 0)
		return say_no_ranges(reply, -ENOTSUP, error);

	object->store.size = range.total;
	object->head_bytes = reply->range_bytes;
	object->version = strdup(version_of(reply));
	return object->version ? 0 : error_no_memory(error);
}

static void remote_store_count(struct store *store, struct store_counters *counters)
{
	const struct remote *remote = remote_of(store)->remote;

	counters->requests = remote->requests;
	counters->retries = remote->retries;
	counters->bytes = remote->bytes;
}

static void remote_store_close(struct store *store)
{
	struct remote_store *object = remote_of(store);

	remote_close(object->remote);
	free(object->version);
}

int remote_store_open(const char *url, const struct store_options *options, struct store **out,
                      struct error *error)
{
	static const struct store_operations operations = {
		.submit = remote_store_submit,
		.close = remote_store_close,
		.count = remote_store_count,
	};
	struct remote_store *object = calloc(1, sizeof(*object));

	if (!object)
		return error_no_memory(error);
	struct store *store = *out = &object->store;
	int status = s3_is_url(url) ? s3_remote_open(url, options, &object->remote, error)
	                            : web_remote_open(url, options, &object->remote, error);

	store->operations = &operations;
	if (status < 0)
		return status;
	store->is_remote = true;
	store->engine = s3_is_url(url) ? "s3" : "http";
	store->name = strdup(object->remote->name);
	status = store->name ? read_head(object, error) : error_no_memory(error);
	if (status < 0)
		error_prefix(error, "cannot open %s", object->remote->name);
	return status;
}
