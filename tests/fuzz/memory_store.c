#include "tests/fuzz/memory_store.h"

#include <string.h>

static struct store {
	const uint8_t *data;
	size_t size;
} the_store;

void memory_store_set(const uint8_t *data, size_t size)
{
	the_store = (struct store){data, size};
}

bool store_is_url(const char *location)
{
	return strstr(location, "://");
}

int store_open(UNUSED const char *location, UNUSED const struct store_options *options,
               struct store **out, UNUSED struct error *error)
{
	*out = &the_store;
	return 0;
}

int store_attach_disk_cache(UNUSED struct store *store, UNUSED const uint64_t identity[2],
                            UNUSED struct error *error)
{
	return 0;
}

void store_cancel(UNUSED struct store *store)
{
}

void store_close(UNUSED struct store *store)
{
}

const char *store_name(UNUSED const struct store *store)
{
	return "input";
}

/* So that no process is forked to index it. */
bool store_is_remote(UNUSED const struct store *store)
{
	return true;
}

uint64_t store_size(const struct store *store)
{
	return store->size;
}

int store_read(struct store *store, uint64_t offset, size_t length, void *data, struct error *error)
{
	if (offset > store->size || length > store->size - offset)
		return error_say(error, -EIO, "beyond the end");
	memcpy(data, store->data + offset, length);
	return 0;
}

void store_submit(struct store *store, struct store_request *request)
{
	request->data = request->buffer;
	request->status = store_read(store, request->offset, request->length, request->buffer,
	                             &request->error);
	request->done(request);
}
