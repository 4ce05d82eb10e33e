#include "store/http/ranged_get.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

#include "base/endian.h"
#include "store/http/etag.h"

#define WHOLE_ANSWERS_TO_BEAR 3

struct transfer {
	struct ranged_get get;
	struct remote_call call; /* its range is what is still missing */
	struct store_request *request;
	char key[];
};

struct content_range {
	uint64_t first, last, total;
};

static bool parse_content_range(const struct http_reply *reply, struct content_range *range)
{
	return reply->status == 206 &&
	       sscanf(http_reply_header(reply, "Content-Range"),
	              "bytes %" SCNu64 "-%" SCNu64 "/%" SCNu64, &range->first, &range->last,
	              &range->total) == 3 &&
	       range->first <= range->last && range->last < range->total &&
	       range->total <= INT64_MAX && reply->range_bytes <= range->last - range->first + 1;
}

static uint32_t stamp_of(const struct http_reply *reply)
{
	return etag_stamp(http_reply_header(reply, "ETag"))
	               ?: etag_stamp(http_reply_header(reply, "Last-Modified"));
}

static int say_no_ranges(const struct http_reply *reply, int status, struct error *error)
{
	if (strncasecmp(http_reply_header(reply, "Content-Type"), "text/html", 9) == 0)
		return error_say(error, status, "the server sends a web page, not the file itself");
	return error_say(error, status, "the server ignores requests for byte ranges");
}

int ranged_get_version(const struct http_reply *reply, struct object_version *version,
                       struct error *error)
{
	struct content_range range;

	if (!parse_content_range(reply, &range) || range.first != 0)
		return say_no_ranges(reply, -ENOTSUP, error);
	*version = (struct object_version){.size = range.total, .stamp = stamp_of(reply)};
	return 0;
}

/* Bytes count only once their reply has proved to be of the right version and the right range. */
static int check_range(struct remote_call *call, struct error *error)
{
	struct object_version version = CONTAINER_OF(call, struct transfer, call)->get.version;
	const struct http_reply *reply = &call->exchange.reply;
	bool is_same_version = !version.stamp || stamp_of(reply) == version.stamp;
	struct content_range range;

	if (reply->outcome != HTTP_ANSWERED && reply->range_bytes == 0)
		return -EAGAIN;
	/* GCS does that for good with an object that it unpacks, and the others must not wait. */
	if (call->key && reply->status == 200 && call->failures >= WHOLE_ANSWERS_TO_BEAR)
		return say_no_ranges(reply, -EIO, error);
	/* OSS answers a range that passes the end of a new, shorter object with all of it. */
	if (!parse_content_range(reply, &range) || range.first != call->range.offset)
		return is_same_version || !stamp_of(reply) ? say_no_ranges(reply, -EAGAIN, error)
		                                           : -ESTALE;
	if (range.total != version.size || !is_same_version)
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
	AUTO_FREE struct transfer *transfer = CONTAINER_OF(call, struct transfer, call);
	int status = call->exchange.reply.status == 416 ? -ESTALE : call->status;

	if (status < 0)
		transfer->request->error = call->error;
	remote_call_release(call);
	transfer->get.finish(transfer->request, status);
}

static uint64_t tag_of(struct object_version version)
{
	le64 parts[] = {le64_of(version.size), le64_of(version.stamp), le64_of(version.head_hash)};

	return XXH3_64bits(parts, sizeof(parts)) ?: 1;
}

bool ranged_get_submit(struct ranged_get get, struct store_request *request)
{
	size_t key_bytes = get.key ? strlen(get.key) + 1 : 0;
	struct transfer *transfer = malloc(sizeof(*transfer) + key_bytes);

	if (!transfer)
		return false;
	transfer->get = get;
	transfer->request = request;
	transfer->call = (struct remote_call){
		.method = "GET",
		.key = get.key ? memcpy(transfer->key, get.key, key_bytes) : NULL,
		.range = {request->offset, request->length, request->buffer},
		.cache_tag = request->flags & STORE_FRESH ? 0 : tag_of(get.version),
		.cancelled = get.cancelled,
		.check = check_range,
		.done = get_done,
	};
	remote_submit(get.remote, &transfer->call);
	return true;
}
