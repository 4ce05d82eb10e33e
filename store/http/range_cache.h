/*
 * A caching proxy that a cluster's machines share, as install/nginx-range-cache.conf sets one up.
 * It gets requests as they were signed for the origin, and passes them on for what it lacks.
 *
 * A request that it fails goes to the origin. If it is silent, or fails several in a row, it is
 * down: it gets one request now and then until it serves one. Only the remote's thread calls.
 */
#pragma once

#include "store/http/http.h"

/* All zeros is no cache. */
struct range_cache {
	char *url;        /* scheme, host and port */
	unsigned strikes; /* since its latest success */
	uint64_t next_try_ns;
	_Atomic uint64_t bytes, failures; /* any thread may read these */
};

int range_cache_open(struct range_cache *cache, const char *url, struct error *error);
void range_cache_close(struct range_cache *cache);

bool range_cache_is_up(const struct range_cache *cache);

/* Whether a request that starts now is to go there. */
bool range_cache_admits(struct range_cache *cache, uint64_t now_ns);

/*
 * Sends @request to the cache, which files the reply under @tag. So that must differ between an
 * object's versions, and whoever knows it can read what is cached. False if memory is short.
 */
bool range_cache_divert(const struct range_cache *cache, struct http_request *request,
                        uint64_t tag);

void range_cache_note_success(struct range_cache *cache, uint64_t bytes);
void range_cache_note_failure(struct range_cache *cache, const struct http_reply *reply,
                              uint64_t silent_since_ns, const char *cause);
