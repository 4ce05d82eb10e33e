/* An image on S3 or a web server: each request is one ranged GET, pinned to one version. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "store/backend.h"
#include "store/http/remote.h"

/* The request that learns the size brings this much of the end, which is an image's footer. */
#define SAMPLE_BYTES 4096

struct remote_store {
	struct store store;
	struct remote *remote;
	char *version;  /* the ETag or else the time of the last change; may be empty */
	char *if_match; /* a header, or NULL */

	uint64_t sample_offset;
	size_t sample_bytes;
	uint8_t sample[SAMPLE_BYTES];
};

struct ranged_get {
	struct remote_call call;
	struct store_request *request;
	size_t received_bytes;
	char range_header[64];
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
	       sscanf(reply->content_range, "bytes %" SCNu64 "-%" SCNu64 "/%" SCNu64, &range->first,
	              &range->last, &range->total) == 3 &&
	       range->first <= range->last && range->last < range->total &&
	       range->total <= INT64_MAX && reply->range_bytes <= range->last - range->first + 1;
}

static const char *version_of(const struct http_reply *reply)
{
	return *reply->etag ? reply->etag : reply->last_modified;
}

static int say_no_ranges(struct error *error)
{
	return error_say(error, -ENOTSUP, "the server ignores requests for byte ranges");
}

static void aim_at_rest(struct ranged_get *get)
{
	const struct store_request *request = get->request;

	get->call.exchange.range_buffer = request->buffer + get->received_bytes;
	get->call.exchange.range_capacity = request->length - get->received_bytes;
	snprintf(get->range_header, sizeof(get->range_header), "Range: bytes=%" PRIu64 "-%" PRIu64,
	         request->offset + get->received_bytes, request->offset + request->length - 1);
}

/* Bytes count only once their reply has proved to be of the right version and the right range. */
static int inspect_range(struct remote_call *call)
{
	struct ranged_get *get = CONTAINER_OF(call, struct ranged_get, call);
	const struct remote_store *object = remote_of(get->request->store);
	const struct http_reply *reply = &call->exchange.reply;
	struct content_range range;

	if (reply->outcome != HTTP_ANSWERED && reply->range_bytes == 0)
		return -EAGAIN;
	if (!parse_content_range(reply, &range) ||
	    range.first != get->request->offset + get->received_bytes) {
		say_no_ranges(&call->error);
		return -EAGAIN;
	}
	if (range.total != object->store.size || strcmp(version_of(reply), object->version) != 0)
		return -ESTALE;

	get->received_bytes += reply->range_bytes;
	if (get->received_bytes == get->request->length)
		return 0;
	aim_at_rest(get);
	return error_say(&call->error, -EAGAIN, "the server sends less than was asked for");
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

	if (!(request->flags & STORE_FRESH) && request->offset >= object->sample_offset &&
	    request->offset + request->length <= object->sample_offset + object->sample_bytes) {
		request->was_cached = true;
		memcpy(request->buffer, object->sample + (request->offset - object->sample_offset),
		       request->length);
		store_finish_soon(request, 0);
		return;
	}
	get = calloc(1, sizeof(*get));
	if (!get) {
		store_finish_soon(request, error_no_memory(&request->error));
		return;
	}
	get->request = request;
	get->call.exchange.method = "GET";
	get->call.exchange.headers[0] = get->range_header;
	get->call.exchange.headers[1] = object->if_match;
	get->call.inspect = inspect_range;
	get->call.done = get_done;
	aim_at_rest(get);
	remote_submit(object->remote, &get->call);
}

static int take_sample(struct remote_store *object, const char *range_header, struct error *error)
{
	AUTO_CALL call = {.exchange = {
				  .method = "GET",
				  .headers = {range_header},
				  .range_buffer = object->sample,
				  .range_capacity = SAMPLE_BYTES,
			  }};
	const struct http_reply *reply = &call.exchange.reply;
	struct content_range range;
	int status = remote_perform(object->remote, &call);

	if (reply->status == 416)
		return error_say(error, -ERANGE, "it is empty");
	if (status < 0)
		return error_say(error, status, "%s", call.error.message);
	if (!parse_content_range(reply, &range))
		return say_no_ranges(error);

	object->store.size = range.total;
	object->sample_offset = range.first;
	object->sample_bytes = reply->range_bytes;
	object->version = strdup(version_of(reply));
	/* A weak ETag never matches. Comparing the replies' versions is all there is then. */
	if (*reply->etag == '"' && !(object->if_match = text_format("If-Match: %s", reply->etag)))
		return error_no_memory(error);
	return object->version ? 0 : error_no_memory(error);
}

static void remote_store_cancel(struct store *store)
{
	remote_cancel(remote_of(store)->remote);
}

static void remote_store_count(struct store *store, struct store_counters *counters)
{
	struct remote_counters sent = remote_count(remote_of(store)->remote);

	counters->requests = sent.requests;
	counters->retries = sent.retries;
	counters->bytes = sent.bytes;
}

static void remote_store_close(struct store *store)
{
	struct remote_store *object = remote_of(store);

	remote_close(object->remote);
	free(object->version);
	free(object->if_match);
}

int remote_store_open(const char *url, const struct store_options *options, struct store **out,
                      struct error *error)
{
	static const struct store_operations operations = {
		.submit = remote_store_submit,
		.close = remote_store_close,
		.cancel = remote_store_cancel,
		.count = remote_store_count,
	};
	AUTO(remote) remote = NULL;
	int status = remote_open(url, options, &remote, error);

	if (status < 0)
		return status;
	struct remote_store *object = calloc(1, sizeof(*object));

	if (!object)
		return error_no_memory(error);
	AUTO(store) store = &object->store;

	object->remote = TAKE(remote);
	store->is_remote = true;
	store->engine = remote_is_s3(object->remote) ? "s3" : "http";
	status = store_init(store, &operations, remote_name(object->remote), error);
	if (status < 0)
		return status;

	/* Some servers know ranges, but none that counts from the end. */
	status = take_sample(object, "Range: bytes=-4096", error);
	if (status == -ENOTSUP || status == -ERANGE)
		status = take_sample(object, "Range: bytes=0-4095", error);
	if (status < 0) {
		error_prefix(error, "cannot open %s", store->name);
		return status;
	}
	*out = TAKE(store);
	return 0;
}
