#include "store/http/http_transfer.h"

#include <argz.h>
#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/cleanup.h"
#include "base/clock.h"

#define MAX_TEXT_BYTES (64 * KIB)
/* For each transfer under way. libcurl's own 16 KiB would take eight times the system calls. */
#define RECEIVE_BYTES (128 * KIB)
#define MIN_SECRET_BYTES 6
#define MAX_RETRY_AFTER_S ((uint64_t)24 * 3600)

struct http_transfer {
	struct http_exchange *exchange;
	CURLM *multi;
	CURL *handle;
	struct curl_slist *headers;
	size_t text_bytes;
	bool body_is_too_long;
	uint64_t checkpoint_ns, checkpoint_bytes;
	char failure[CURL_ERROR_SIZE];
};

static char no_text[] = "";

static size_t receive_header(char *line, UNUSED size_t one, size_t length, void *argument)
{
	struct http_reply *reply = argument;
	size_t kept = length;

	/* An earlier head was a proxy's, or "100 Continue". */
	if (length > 5 && memcmp(line, "HTTP/", 5) == 0)
		reply->header_bytes = 0;
	while (kept > 0 && isspace((unsigned char)line[kept - 1]))
		kept--;
	if (reply->header_bytes > MAX_TEXT_BYTES ||
	    argz_append(&reply->headers, &reply->header_bytes, line, kept + 1) != 0)
		return 0;
	reply->headers[reply->header_bytes - 1] = '\0';
	return length;
}

static size_t receive_text(struct http_transfer *transfer, const char *data, size_t length)
{
	struct http_reply *reply = &transfer->exchange->reply;
	char *text;

	/* This is also what stops a server that answers a range with the whole object. */
	transfer->body_is_too_long = transfer->text_bytes > MAX_TEXT_BYTES;
	if (transfer->body_is_too_long)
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
	const struct http_range *range = &transfer->exchange->range;
	struct http_reply *reply = &transfer->exchange->reply;

	if (reply->status == 0)
		curl_easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &reply->status);
	if (reply->status != 206 || range->length == 0)
		return receive_text(transfer, data, length);
	transfer->body_is_too_long = length > range->length - reply->range_bytes;
	if (transfer->body_is_too_long)
		return 0;
	memcpy(range->buffer + reply->range_bytes, data, length);
	reply->range_bytes += length;
	return length;
}

/* Each of these yields true on success: an option that copies its string can fail. */
#define SET(option, value) (curl_easy_setopt(handle, CURLOPT_##option, value) == CURLE_OK)

/*
 * Only without a folder of certificates beside it does libcurl parse a bundle once. Else it does so
 * for each connection, and keeps each copy.
 */
static bool set_trust(CURL *handle, const struct http_context *context)
{
	const char *path = context->ca_bundle ?: curl_version_info(CURLVERSION_NOW)->cainfo;

	if (!path)
		return true;
	if (context->ca_bundle_is_folder)
		return SET(CAPATH, path) && SET(PROXY_CAPATH, path);
	return SET(CAINFO, path) && SET(PROXY_CAINFO, path) && SET(CAPATH, NULL);
}

static bool set_transport(CURL *handle, const struct http_exchange *exchange)
{
	/* HTTP/2 would put every request on one connection, and a store limits each one's rate. */
	return SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) && SET(NOSIGNAL, 1L) &&
	       SET(TCP_KEEPALIVE, 1L) && SET(USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION) &&
	       SET(BUFFERSIZE, (long)CLAMP(exchange->range.length, 16 * KIB, RECEIVE_BYTES)) &&
	       (!exchange->avoids_proxy || SET(NOPROXY, "*"));
}

static bool set_request(struct http_transfer *transfer)
{
	struct http_exchange *exchange = transfer->exchange;
	const struct http_range *range = &exchange->range;
	CURL *handle = transfer->handle;
	char range_text[48];

	for (size_t i = 0; i < HTTP_MAX_HEADERS; i++) {
		if (!exchange->headers[i])
			continue;
		struct curl_slist *list =
			curl_slist_append(transfer->headers, exchange->headers[i]);

		if (!list)
			return false;
		transfer->headers = list;
	}
	if (exchange->body && !(SET(POSTFIELDSIZE_LARGE, (curl_off_t)exchange->body_bytes) &&
	                        SET(POSTFIELDS, exchange->body)))
		return false;
	snprintf(range_text, sizeof(range_text), "%" PRIu64 "-%" PRIu64, range->offset,
	         range->offset + range->length - 1);
	return SET(URL, exchange->url) && SET(PATH_AS_IS, 1L) &&
	       SET(CUSTOMREQUEST, exchange->method) && SET(HTTPHEADER, transfer->headers) &&
	       (range->length == 0 || SET(RANGE, range_text)) &&
	       SET(HEADERFUNCTION, receive_header) && SET(HEADERDATA, &exchange->reply) &&
	       SET(WRITEFUNCTION, receive) && SET(WRITEDATA, transfer) && SET(PRIVATE, exchange) &&
	       SET(ERRORBUFFER, transfer->failure);
}

CURLcode http_transfer_start(struct http_exchange *exchange, const struct http_context *context,
                             struct http_transfer **out)
{
	if (fnmatch("http?(s)://*", exchange->url, FNM_EXTMATCH | FNM_CASEFOLD) != 0)
		return CURLE_UNSUPPORTED_PROTOCOL;

	struct http_transfer *transfer = *out = malloc(sizeof(*transfer));

	if (!transfer)
		return CURLE_OUT_OF_MEMORY;
	CURL *handle = curl_easy_init();

	*transfer = (struct http_transfer){exchange, context->multi, handle,
	                                   .checkpoint_ns = clock_now_ns()};
	if (set_transport(handle, exchange) && set_trust(handle, context) &&
	    SET(SHARE, context->cookies) && SET(COOKIEFILE, "") && set_request(transfer) &&
	    curl_multi_add_handle(context->multi, handle) == CURLM_OK)
		return CURLE_OK;
	return CURLE_OUT_OF_MEMORY;
}

static uint64_t get_number(CURL *handle, CURLINFO what)
{
	curl_off_t number = 0;

	curl_easy_getinfo(handle, what, &number);
	return MAX(number, 0);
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

static const char *describe(const struct http_transfer *transfer, CURLcode result)
{
	if (result == CURLE_OPERATION_TIMEDOUT)
		return "the server does not answer";
	return transfer && *transfer->failure ? transfer->failure : curl_easy_strerror(result);
}

static void hide(char *text, const char *secret, size_t length)
{
	while (length >= MIN_SECRET_BYTES && (text = memmem(text, strlen(text), secret, length)))
		text = (char *)memset(text, '*', length) + length;
}

/* @form is as in "name=value&value". */
static void hide_values(char *text, const char *form, size_t length)
{
	for (const char *start = form, *end; start < form + length; start = end + 1) {
		end = memchr(start, '&', form + length - start) ?: form + length;

		const char *equals = memchr(start, '=', end - start);
		const char *value = equals ? equals + 1 : start;

		hide(text, value, end - value);
	}
}

/* An error's text goes into messages, and some servers quote the request in it. */
static void hide_secrets(const struct http_exchange *exchange, char *text)
{
	const char *query = strchr(exchange->url, '?');

	if (query)
		hide_values(text, query + 1, strlen(query + 1));
	if (exchange->body && strcmp(exchange->method, "POST") == 0)
		hide_values(text, exchange->body, exchange->body_bytes);
	for (size_t i = 0; i < HTTP_MAX_HEADERS; i++) {
		const char *header = exchange->headers[i] ?: "", *space = strrchr(header, ' ');

		if (fnmatch("@(Authorization|*-token): *", header, FNM_EXTMATCH) == 0)
			hide(text, space + 1, strlen(space + 1));
	}
}

/* Hugging Face gives the time as in "RateLimit: "resolvers";r=0;t=55". */
static uint64_t find_retry_after_s(const struct http_reply *reply, CURL *handle)
{
	const char *reset = strstr(http_reply_header(reply, "RateLimit"), ";t=");
	uint64_t seconds = get_number(handle, CURLINFO_RETRY_AFTER);

	if (seconds == 0 && reset && reply->status == 429)
		seconds = strtoull(reset + strlen(";t="), NULL, 10);
	return MIN(seconds, MAX_RETRY_AFTER_S);
}

void http_transfer_end(struct http_exchange *exchange, struct http_transfer *transfer,
                       CURLcode result)
{
	struct http_reply *reply = &exchange->reply;

	reply->outcome = classify(transfer && transfer->body_is_too_long ? CURLE_OK : result);
	reply->text = reply->text ?: no_text;
	snprintf(reply->failure, sizeof(reply->failure), "%s", describe(transfer, result));
	if (!transfer)
		return;

	CURL *handle = transfer->handle;

	curl_multi_remove_handle(transfer->multi, handle);
	curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &reply->status);
	reply->wait_ns = get_number(handle, CURLINFO_STARTTRANSFER_TIME_T) * 1000;
	reply->body_ns = get_number(handle, CURLINFO_TOTAL_TIME_T) * 1000 - reply->wait_ns;
	if (reply->status >= 400)
		reply->retry_after_s = find_retry_after_s(reply, handle);
	if (reply->status >= 300)
		hide_secrets(exchange, reply->text);
	curl_easy_cleanup(handle);
	curl_slist_free_all(transfer->headers);
	free(transfer);
}

const char *http_reply_header(const struct http_reply *reply, const char *name)
{
	size_t length = strlen(name);

	for (char *line = NULL; (line = argz_next(reply->headers, reply->header_bytes, line));)
		if (strncasecmp(line, name, length) == 0 && line[length] == ':')
			return line + length + 1 + strspn(line + length + 1, " \t");
	return "";
}

void http_reply_release(struct http_reply *reply)
{
	if (reply->text != no_text)
		free(reply->text);
	free(reply->headers);
	*reply = (struct http_reply){0};
}
