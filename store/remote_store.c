/* An image on S3 or a web server: each request is one ranged GET, pinned to one version. */
#include <string.h>
#include <xxhash.h>

#include "store/backend.h"
#include "store/http/ranged_get.h"
#include "store/http/web_remote.h"
#include "store/s3/s3_remote.h"

/* The request that learns the size brings this much, which holds an image's superblock. */
#define HEAD_BYTES 4096

struct remote_store {
	struct store store;
	struct remote *remote;
	struct object_version version;
	size_t head_bytes;
	uint8_t head[HEAD_BYTES];
};

static struct remote_store *remote_of(struct store *store)
{
	return CONTAINER_OF(store, struct remote_store, store);
}

static void finish_get(struct store_request *request, int status)
{
	const char *name = request->store->name;

	if (status == -ENOENT)
		status = error_say(&request->error, -ESTALE, "%s was deleted while in use", name);
	else if (status == -ESTALE)
		status = error_say(&request->error, -ESTALE, "%s was replaced while in use", name);
	else if (status < 0)
		error_prefix(&request->error, "cannot read %s", name);
	store_finish(request, status);
}

static void remote_store_submit(struct store *store, struct store_request *request)
{
	struct remote_store *object = remote_of(store);
	struct ranged_get get = {object->remote, NULL, object->version, &store->cancelled,
	                         finish_get};

	if (!(request->flags & STORE_FRESH) &&
	    request->offset + request->length <= object->head_bytes) {
		request->was_cached = true;
		memcpy(request->buffer, object->head + request->offset, request->length);
		store_finish_soon(request, 0);
	} else if (!ranged_get_submit(get, request)) {
		store_finish_soon(request, error_no_memory(&request->error));
	}
}

/* Many servers refuse HEAD, or a range that counts from the end. All know this request. */
static int read_head(struct remote_store *object, struct error *error)
{
	AUTO_CALL call = {.method = "GET", .range = {0, HEAD_BYTES, object->head}};
	const struct http_reply *reply = &call.exchange.reply;
	int status = remote_perform(object->remote, &call);

	if (reply->status == 416)
		return error_say(error, -ERANGE, "it is empty");
	if (status < 0)
		return error_say(error, status, "%s", call.error.message);
	status = ranged_get_version(reply, &object->version, error);
	object->store.size = object->version.size;
	object->head_bytes = reply->range_bytes;
	object->version.head_hash = XXH3_64bits(object->head, object->head_bytes);
	return status;
}

static void remote_store_count(struct store *store, struct store_counters *counters)
{
	remote_count(remote_of(store)->remote, counters);
}

static void remote_store_close(struct store *store)
{
	remote_close(remote_of(store)->remote);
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
	if (s3_is_url(url) && (status == -ENOENT || status == -ERANGE || status == -ENOTSUP))
		error_append(error, "; if it is a prefix, write %s/", url);
	return status;
}
