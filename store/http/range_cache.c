#include "store/http/range_cache.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

#define TRY_INTERVAL_NS (5 * NS_PER_S)
/* A try holds up a reader for as long as the cache is silent, so the pause is this much longer. */
#define PAUSE_PER_SILENCE 10
/* Fewer may concern one damaged slice, or one object that has gone. */
#define STRIKES_TO_BE_DOWN 8

int range_cache_open(struct range_cache *cache, const char *url, struct error *error)
{
	if (fnmatch("http?(s)://+([!/?#@])?(/)", url, FNM_EXTMATCH | FNM_CASEFOLD) != 0 ||
	    !(cache->url = http_url_without_secrets(url)))
		return error_say(error, -EINVAL,
		                 "s3_range_cache must be http://HOST:PORT or https://HOST:PORT");
	*strrchr(cache->url, '/') = '\0';
	return 0;
}

void range_cache_close(struct range_cache *cache)
{
	free(cache->url);
}

bool range_cache_is_up(const struct range_cache *cache)
{
	return cache->url && cache->strikes < STRIKES_TO_BE_DOWN;
}

bool range_cache_admits(struct range_cache *cache, uint64_t now_ns)
{
	if (range_cache_is_up(cache))
		return true;
	if (!cache->url || now_ns < cache->next_try_ns)
		return false;
	cache->next_try_ns = now_ns + TRY_INTERVAL_NS;
	return true;
}

bool range_cache_divert(const struct range_cache *cache, struct http_request *request, uint64_t tag)
{
	AUTO_FREE char *origin = TAKE(request->url);
	const char *start = strstr(origin, "://") + strlen("://"), *path = strchr(start, '/');
	AUTO_FREE char *host = strndup(start, path - start);
	bool has_host = false;
	char tag_text[20];

	for (size_t i = 0; i < request->header_count; i++)
		has_host |= strcmp(request->headers[i].name, "host") == 0;
	snprintf(tag_text, sizeof(tag_text), "%016" PRIx64, tag);
	request->url = text_format("%s%s", cache->url, path);
	request->avoids_proxy = true;
	return host && request->url && (has_host || http_add_header(request, "host", host)) &&
	       http_add_header(request, "x-stridefs-token", tag_text);
}

void range_cache_note_success(struct range_cache *cache, uint64_t bytes)
{
	cache->bytes += bytes;
	cache->strikes = 0;
}

void range_cache_note_failure(struct range_cache *cache, const struct http_reply *reply,
                              uint64_t silent_since_ns, const char *cause)
{
	uint64_t now_ns = clock_now_ns();
	uint64_t pause_ns = MAX(TRY_INTERVAL_NS, PAUSE_PER_SILENCE * (now_ns - silent_since_ns));
	bool was_up = range_cache_is_up(cache);

	cache->failures++;
	if (was_up)
		cache->strikes += reply->status == 0 ? STRIKES_TO_BE_DOWN : 1;
	if (range_cache_is_up(cache))
		return;
	if (was_up && now_ns >= cache->next_try_ns)
		log_warning("reading past the range cache %s until it answers: %s", cache->url,
		            cause);
	cache->next_try_ns = MAX(cache->next_try_ns, now_ns + pause_ns);
}
