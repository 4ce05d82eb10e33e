/* One exchange as libcurl carries it out. Only the HTTP client includes this. */
#pragma once

#include <curl/curl.h>

#include "store/http/http.h"

struct http_transfer {
	struct list link;
	struct http_exchange *exchange;
	CURL *handle;
	struct curl_slist *headers;
	size_t text_bytes;
	bool had_enough;
	uint64_t checkpoint_ns, checkpoint_bytes;
	char failure[CURL_ERROR_SIZE];
};

/* NULL if memory is short. */
struct http_transfer *http_transfer_create(struct http_exchange *exchange, const char *ca_bundle);

bool http_transfer_has_stalled(struct http_transfer *transfer, uint64_t now_ns);

/* Fills in the exchange's reply, and frees the transfer. */
void http_transfer_end(struct http_transfer *transfer, CURLcode result);

/* Fills in the reply of an exchange that never got a transfer. */
void http_reply_fail(struct http_reply *reply, CURLcode result);
