#include "store/http/http_transfer.h"

#include <string.h>
#include <strings.h>

#include "base/cleanup.h"
#include "base/clock.h"

#define MAX_TEXT_BYTES (64 * KIB)
/* For each transfer under way. libcurl's own 16 KiB would take eight times the system calls. */
#define RECEIVE_BYTES (128 * KIB)

static char nothing[] = "";

static size_t receive_text(struct http_transfer *transfer, const char *data, size_t length)
{
	struct http_reply *reply = &transfer->exchange->reply;
	char *text;

	/* This is also what stops a server that answers a range with the whole object. */
	transfer->had_enough = transfer->text_bytes + length > MAX_TEXT_BYTES;
	if (transfer->had_enough)
		return 0;
	text = realloc(reply->text, transfer->text_bytes + length + 1);
	if (!text)
		return 0;
	*(char *)mempcpy(text + transfer->text_bytes, data, length) = '\0';
	reply->text = text;
	transfer->text_bytes += length;
	return length;
}

static size_t receive(char *data, UNUSED size_t one, size_t length, void *argument)
{
	struct http_transfer *transfer = argument;
	struct http_exchange *exchange = transfer->exchange;
	struct http_reply *reply = &exchange->reply;

	if (reply->status == 0)
		curl_easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &reply->status);
	if (reply->status != 206 || !exchange->range_buffer)
		return receive_text(transfer, data, length);
	if (length > exchange->range_capacity - reply->range_bytes) {
		transfer->had_enough = true;
		return 0;
	}
	memcpy(exchange->range_buffer + reply->range_bytes, data, length);
	reply->range_bytes += length;
	return length;
}

/* Each of these yields true on success: an option that copies its string can fail. */
#define SET(option, value) (curl_easy_setopt(handle, CURLOPT_##option, value) == CURLE_OK)

/*
 * Only without a folder of certificates beside it does libcurl parse a bundle once. Else it does so
 * for each connection, and keeps each copy.
 */
static bool set_trust(CURL *handle, const char *ca_bundle)
{
	if (!ca_bundle)
		curl_easy_getinfo(handle, CURLINFO_CAINFO, &ca_bundle);
	return !ca_bundle || (SET(CAINFO, ca_bundle) && SET(CAPATH, NULL));
}

static bool set_transport(CURL *handle, const struct http_exchange *exchange, const char *ca_bundle)
{
	const char *onward = strncasecmp(exchange->url, "https:", 6) == 0 ? "https" : "http,https";

	/* HTTP/2 would put every request on one connection, and a store limits each one's rate. */
	return SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) && SET(NOSIGNAL, 1L) &&
	       SET(PROTOCOLS_STR, "http,https") && SET(REDIR_PROTOCOLS_STR, onward) &&
	       SET(FOLLOWLOCATION, (long)exchange->follows_redirects) && SET(MAXREDIRS, 10L) &&
	       SET(TCP_KEEPALIVE, 1L) && SET(USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION) &&
	       SET(BUFFERSIZE, (long)CLAMP(exchange->range_capacity, 16 * KIB, RECEIVE_BYTES)) &&
	       (!exchange->avoids_proxy || SET(NOPROXY, "*")) && set_trust(handle, ca_bundle);
}

static bool set_request(struct http_transfer *transfer)
{
	const struct http_exchange *exchange = transfer->exchange;
	CURL *handle = transfer->handle;
	char provider[128];

	for (size_t i = 0; i < HTTP_MAX_HEADERS; i++) {
		if (!exchange->headers[i])
			continue;
		struct curl_slist *list =
			curl_slist_append(transfer->headers, exchange->headers[i]);

		if (!list)
			return false;
		transfer->headers = list;
	}
	if (exchange->access_key) {
		snprintf(provider, sizeof(provider), "aws:amz:%s:s3", exchange->region);
		if (!SET(AWS_SIGV4, provider) || !SET(USERNAME, exchange->access_key) ||
		    !SET(PASSWORD, exchange->secret_key))
			return false;
	}
	if (exchange->body && !(SET(POSTFIELDSIZE_LARGE, (curl_off_t)exchange->body_bytes) &&
	                        SET(POSTFIELDS, exchange->body)))
		return false;
	return SET(URL, exchange->url) && SET(PATH_AS_IS, 1L) &&
	       SET(CUSTOMREQUEST, exchange->method) && SET(HTTPHEADER, transfer->headers) &&
	       SET(WRITEFUNCTION, receive) && SET(WRITEDATA, transfer) && SET(PRIVATE, transfer) &&
	       SET(ERRORBUFFER, transfer->failure);
}

static void free_transfer(struct http_transfer *transfer)
{
	curl_easy_cleanup(transfer->handle);
	curl_slist_free_all(transfer->headers);
	free(transfer);
}

struct http_transfer *http_transfer_create(struct http_exchange *exchange, const char *ca_bundle)
{
	struct http_transfer *transfer = calloc(1, sizeof(*transfer));

	if (!transfer)
		return NULL;
	transfer->exchange = exchange;
	transfer->checkpoint_ns = clock_now_ns();
	transfer->handle = curl_easy_init();
	if (transfer->handle && set_transport(transfer->handle, exchange, ca_bundle) &&
	    set_request(transfer))
		return transfer;
	free_transfer(transfer);
	return NULL;
}

static uint64_t get_number(CURL *handle, CURLINFO what)
{
	curl_off_t number = 0;

	curl_easy_getinfo(handle, what, &number);
	return number;
}

bool http_transfer_has_stalled(struct http_transfer *transfer, uint64_t now_ns)
{
	uint64_t bytes = get_number(transfer->handle, CURLINFO_SIZE_UPLOAD_T) +
	                 get_number(transfer->handle, CURLINFO_SIZE_DOWNLOAD_T);

	if (bytes >= transfer->checkpoint_bytes + transfer->exchange->stall_bytes) {
		transfer->checkpoint_bytes = bytes;
		transfer->checkpoint_ns = now_ns;
	}
	return now_ns > transfer->checkpoint_ns + transfer->exchange->stall_ns;
}

static enum http_outcome classify(CURLcode result)
{
	switch (result) {
	case CURLE_OK:
		return HTTP_ANSWERED;
	case CURLE_OPERATION_TIMEDOUT:
		return HTTP_STALLED;
	case CURLE_ABORTED_BY_CALLBACK:
		return HTTP_CANCELLED;
	case CURLE_SEND_ERROR:
	case CURLE_RECV_ERROR:
	case CURLE_PARTIAL_FILE:
	case CURLE_GOT_NOTHING:
	case CURLE_SEND_FAIL_REWIND:
	case CURLE_OUT_OF_MEMORY:
		return HTTP_BROKEN;
	default:
		return HTTP_UNREACHABLE;
	}
}

void http_reply_fail(struct http_reply *reply, CURLcode result)
{
	reply->outcome = classify(result);
	snprintf(reply->failure, sizeof(reply->failure), "%s",
	         reply->outcome == HTTP_STALLED ? "the server does not answer"
	                                        : curl_easy_strerror(result));
	reply->text = reply->text ? reply->text : nothing;
	reply->etag = reply->last_modified = reply->content_range = reply->bucket_region = nothing;
}

static char *copy_header(CURL *handle, const char *name)
{
	struct curl_header *header;
	char *copy = NULL;

	if (curl_easy_header(handle, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK)
		copy = strdup(header->value);
	return copy ? copy : nothing;
}

void http_transfer_end(struct http_transfer *transfer, CURLcode result)
{
	struct http_reply *reply = &transfer->exchange->reply;
	CURL *handle = transfer->handle;
	long redirect_count = 0;
	const char *url;

	http_reply_fail(reply, transfer->had_enough ? CURLE_OK : result);
	if (transfer->failure[0] && reply->outcome != HTTP_STALLED)
		snprintf(reply->failure, sizeof(reply->failure), "%s", transfer->failure);
	curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &reply->status);
	reply->wait_ns = get_number(handle, CURLINFO_STARTTRANSFER_TIME_T) * 1000;
	reply->body_ns = get_number(handle, CURLINFO_TOTAL_TIME_T) * 1000 - reply->wait_ns;
	reply->etag = copy_header(handle, "ETag");
	reply->last_modified = copy_header(handle, "Last-Modified");
	reply->content_range = copy_header(handle, "Content-Range");
	reply->bucket_region = copy_header(handle, "x-amz-bucket-region");

	curl_easy_getinfo(handle, CURLINFO_REDIRECT_COUNT, &redirect_count);
	if (redirect_count > 0 &&
	    curl_easy_getinfo(handle, CURLINFO_EFFECTIVE_URL, &url) == CURLE_OK)
		reply->final_url = strdup(url);
	free_transfer(transfer);
}

void http_reply_release(struct http_reply *reply)
{
	char *texts[] = {reply->text,          reply->etag,          reply->last_modified,
	                 reply->content_range, reply->bucket_region, reply->final_url};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		if (texts[i] != nothing)
			free(texts[i]);
	*reply = (struct http_reply){0};
}

static char *adopt(char *from_curl)
{
	char *copy = from_curl ? strdup(from_curl) : NULL;

	curl_free(from_curl);
	return copy;
}

char *http_url_without_secrets(const char *url)
{
	static const CURLUPart secret_parts[] = {CURLUPART_USER, CURLUPART_PASSWORD,
	                                         CURLUPART_QUERY, CURLUPART_FRAGMENT};
	CURLU *parsed = curl_url();
	char *text = NULL;

	if (curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK) {
		for (size_t i = 0; i < ARRAY_SIZE(secret_parts); i++)
			curl_url_set(parsed, secret_parts[i], NULL, 0);
		curl_url_get(parsed, CURLUPART_URL, &text, 0);
	}
	curl_url_cleanup(parsed);
	return adopt(text);
}

char *http_escape(const char *text)
{
	return adopt(curl_easy_escape(NULL, text, 0));
}
