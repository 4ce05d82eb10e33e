/* An input is a reply's headers, each ending in a zero, and at once its body and a URL. */
#include "store/http/range_cache.h"
#include "store/http/ranged_get.h"
#include "store/http/reply.h"
#include "tests/fuzz/fuzz.h"

static void take_as_url(const char *text)
{
	struct range_cache cache = {0};
	struct http_request request = {
		.url = http_url_resolve("https://user:secret@host/a/b?query", text)};

	if (request.url && http_is_url(request.url) && range_cache_open(&cache, text, NULL) == 0) {
		CHECK(range_cache_divert(&cache, &request, 1));
		CHECK(strncmp(request.url, cache.url, strlen(cache.url)) == 0);
	}
	range_cache_close(&cache);
	free(request.url);
	for (size_t i = 0; i < request.header_count; i++)
		free((char *)request.headers[i].value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *text = calloc(size + 1, 1);
	struct http_reply reply = {.status = 206, .header_bytes = size + 1};
	struct object_version version;
	struct error error = {""};

	CHECK(text);
	reply.text = reply.headers = memcpy(text, data, size);
	if (ranged_get_version(&reply, &version, &error) == 0)
		CHECK(version.size > 0 && version.size <= INT64_MAX);
	reply.status = 403;
	CHECK(reply_explain(&reply, &error) < 0 && error.message[0]);
	take_as_url(text);
	return 0;
}
