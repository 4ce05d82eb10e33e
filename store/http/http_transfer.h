/* One exchange as libcurl carries it out. It writes the reply. Only the HTTP client includes this.
 */
#pragma once

#include <curl/curl.h>

#include "store/http/http.h"

/* What all transfers of a client share. */
struct http_context {
	CURLM *multi;
	CURLSH *cookies;
	char *ca_bundle; /* NULL for the system's */
	bool ca_bundle_is_folder;
};

/* Returns CURLE_OK, or the result with which to end the transfer. */
CURLcode http_transfer_start(struct http_exchange *exchange, const struct http_context *context,
                             struct http_transfer **out);

bool http_transfer_has_stalled(struct http_transfer *transfer, uint64_t now_ns);

/* Fills in the exchange's reply, and frees the transfer, which is NULL if none was made. */
void http_transfer_end(struct http_exchange *exchange, struct http_transfer *transfer,
                       CURLcode result);
