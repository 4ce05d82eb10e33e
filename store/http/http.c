/* Each exchange is an easy handle of libcurl's, and their sockets are watched with epoll. */
#include "store/http/http.h"

#include <argz.h>
#include <assert.h>
#include <ctype.h>
#include <curl/curl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"

#define MAX_TEXT_BYTES (64 * KIB)
/* For each transfer under way. libcurl's own 16 KiB would take eight times the system calls. */
#define RECEIVE_BYTES (128 * KIB)
#define MIN_SECRET_BYTES 6
#define MAX_RETRY_AFTER_S ((uint64_t)24 * 3600)

struct http_client {
	CURLM *multi;
	CURLSH *cookies;
	char *ca_bundle; /* NULL for the system's */
	bool ca_bundle_is_folder;
	const char *system_ca_bundle; /* may be NULL */
	int epoll_fd, wakeup_fd;
	uint64_t timer_ns;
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

static size_t receive_text(struct http_exchange *exchange, const char *data, size_t length)
{
	struct http_reply *reply = &exchange->reply;
	char *text;

	/* This is also what stops a server that answers a range with the whole object. */
	exchange->body_is_too_long =
		reply->text_bytes > (exchange->request.max_text_bytes ?: MAX_TEXT_BYTES);
	if (exchange->body_is_too_long)
		return 0;
	text = realloc(reply->text, reply->text_bytes + length + 1);
	if (!text)
		return 0;
	*(char *)mempcpy(text + reply->text_bytes, data, length) = '\0';
	reply->text = text;
	reply->text_bytes += length;
	return length;
}

static size_t receive(char *data, UNUSED size_t one, size_t length, void *argument)
{
	struct http_exchange *exchange = argument;
	const struct http_range *range = &exchange->request.range;
	struct http_reply *reply = &exchange->reply;

	if (reply->status == 0)
		curl_easy_getinfo(exchange->handle, CURLINFO_RESPONSE_CODE, &reply->status);
	if (reply->status != 206 || range->length == 0)
		return receive_text(exchange, data, length);
	exchange->body_is_too_long = length > range->length - reply->range_bytes;
	if (exchange->body_is_too_long)
		return 0;
	memcpy(range->buffer + reply->range_bytes, data, length);
	reply->range_bytes += length;
	return length;
}

/* Each of these yields true on success: an option that copies its string can fail. */
#define SET(option, value) (curl_easy_setopt(handle, CURLOPT_##option, value) == CURLE_OK)

/* A libcurl that came with us, or from conda, does not know where this system keeps them. */
static const char *system_ca_bundle(void)
{
	static const char *const places[] = {
		"/etc/ssl/certs/ca-certificates.crt", /* Debian */
		"/etc/pki/tls/certs/ca-bundle.crt",   /* Red Hat */
		"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
		"/etc/ssl/ca-bundle.pem", /* SUSE */
	};

	for (size_t i = 0; i < ARRAY_SIZE(places); i++)
		if (access(places[i], R_OK) == 0)
			return places[i];
	return curl_version_info(CURLVERSION_NOW)->cainfo;
}

/*
 * Only without a folder of certificates beside it does libcurl parse a bundle once. Else it does so
 * for each connection, and keeps each copy.
 */
static bool set_trust(CURL *handle, const struct http_client *client)
{
	const char *path = client->ca_bundle ?: client->system_ca_bundle;

	if (!path)
		return true;
	if (client->ca_bundle_is_folder)
		return SET(CAPATH, path) && SET(PROXY_CAPATH, path);
	return SET(CAINFO, path) && SET(PROXY_CAINFO, path) && SET(CAPATH, NULL);
}

static bool set_transport(CURL *handle, const struct http_request *request)
{
	/* HTTP/2 would put every request on one connection, and a store limits each one's rate. */
	return SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) && SET(NOSIGNAL, 1L) &&
	       SET(TCP_KEEPALIVE, 1L) && SET(USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION) &&
	       SET(BUFFERSIZE, (long)CLAMP(request->range.length, 16 * KIB, RECEIVE_BYTES)) &&
	       (!request->avoids_proxy || SET(NOPROXY, "*"));
}

static bool set_request(CURL *handle, struct http_exchange *exchange)
{
	const struct http_request *request = &exchange->request;
	const struct http_range *range = &request->range;
	char range_text[48];

	for (size_t i = 0; i < request->header_count; i++) {
		AUTO_FREE char *line =
			text_format("%s: %s", request->headers[i].name, request->headers[i].value);
		struct curl_slist *lines =
			line ? curl_slist_append(exchange->header_lines, line) : NULL;

		if (!lines)
			return false;
		exchange->header_lines = lines;
	}
	if (request->body && !(SET(POSTFIELDSIZE_LARGE, (curl_off_t)request->body_bytes) &&
	                       SET(POSTFIELDS, request->body)))
		return false;
	snprintf(range_text, sizeof(range_text), "%" PRIu64 "-%" PRIu64, range->offset,
	         range->offset + range->length - 1);
	return SET(URL, request->url) && SET(PATH_AS_IS, 1L) &&
	       SET(CUSTOMREQUEST, request->method) && SET(HTTPHEADER, exchange->header_lines) &&
	       (range->length == 0 || SET(RANGE, range_text));
}

bool http_add_header(struct http_request *request, const char *name, const char *value)
{
	char *copy = value ? strdup(value) : NULL;

	assert(request->header_count < HTTP_MAX_HEADERS);
	if (copy)
		request->headers[request->header_count++] = (struct http_header){name, copy};
	return copy || !value;
}

bool http_start(struct http_client *client, struct http_exchange *exchange)
{
	CURL *handle = exchange->handle = curl_easy_init();

	/* libcurl would also open a file://, and much else. */
	assert(http_is_url(exchange->request.url));
	static_assert(sizeof(exchange->message) >= CURL_ERROR_SIZE, "libcurl fills it");
	return set_transport(handle, &exchange->request) && set_trust(handle, client) &&
	       set_request(handle, exchange) && SET(SHARE, client->cookies) &&
	       SET(COOKIEFILE, "") && SET(HEADERFUNCTION, receive_header) &&
	       SET(HEADERDATA, &exchange->reply) && SET(WRITEFUNCTION, receive) &&
	       SET(WRITEDATA, exchange) && SET(PRIVATE, exchange) &&
	       SET(ERRORBUFFER, exchange->message) &&
	       curl_multi_add_handle(client->multi, handle) == CURLM_OK;
}

static uint64_t get_number(CURL *handle, CURLINFO what)
{
	curl_off_t number = 0;

	curl_easy_getinfo(handle, what, &number);
	return MAX(number, 0);
}

uint64_t http_moved_bytes(const struct http_exchange *exchange)
{
	return get_number(exchange->handle, CURLINFO_SIZE_UPLOAD_T) +
	       get_number(exchange->handle, CURLINFO_SIZE_DOWNLOAD_T);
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
static void hide_secrets(const struct http_request *request, char *text)
{
	const char *query = strchr(request->url, '?');

	if (query)
		hide_values(text, query + 1, strlen(query + 1));
	if (request->body && strcmp(request->method, "POST") == 0)
		hide_values(text, request->body, request->body_bytes);
	for (size_t i = 0; i < request->header_count; i++) {
		const char *value = request->headers[i].value, *space = strrchr(value, ' ');
		const char *secret = space ? space + 1 : value;

		if (fnmatch("@(authorization|*-token)", request->headers[i].name, FNM_EXTMATCH) ==
		    0)
			hide(text, secret, strlen(secret));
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

static void end_exchange(struct http_client *client, struct http_exchange *exchange,
                         enum http_outcome outcome, const char *failure)
{
	struct http_reply *reply = &exchange->reply;
	CURL *handle = TAKE(exchange->handle);

	reply->outcome = exchange->body_is_too_long ? HTTP_ANSWERED : outcome;
	reply->failure = failure;
	reply->text = reply->text ?: no_text;
	if (!handle)
		return;

	curl_multi_remove_handle(client->multi, handle);
	curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &reply->status);
	reply->wait_ns = get_number(handle, CURLINFO_STARTTRANSFER_TIME_T) * 1000;
	reply->body_ns = get_number(handle, CURLINFO_TOTAL_TIME_T) * 1000 - reply->wait_ns;
	if (reply->status >= 400)
		reply->retry_after_s = find_retry_after_s(reply, handle);
	if (reply->status >= 300)
		hide_secrets(&exchange->request, reply->text);
	curl_easy_cleanup(handle);
	curl_slist_free_all(TAKE(exchange->header_lines));
}

void http_break_off(struct http_client *client, struct http_exchange *exchange, const char *cause)
{
	end_exchange(client, exchange, HTTP_BROKEN, cause);
}

static enum http_outcome classify(CURLcode result)
{
	switch (result) {
	case CURLE_OK:
		return HTTP_ANSWERED;
	case CURLE_OPERATION_TIMEDOUT:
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

struct http_exchange *http_client_take_ended(struct http_client *client)
{
	const CURLMsg *ended = curl_multi_info_read(client->multi, &(int){0});
	struct http_exchange *exchange;

	if (!ended)
		return NULL;
	curl_easy_getinfo(ended->easy_handle, CURLINFO_PRIVATE, (char **)&exchange);
	end_exchange(client, exchange, classify(ended->data.result),
	             *exchange->message ? exchange->message
	                                : curl_easy_strerror(ended->data.result));
	return exchange;
}

const char *http_reply_header(const struct http_reply *reply, const char *name)
{
	size_t length = strlen(name);

	for (char *line = NULL; (line = argz_next(reply->headers, reply->header_bytes, line));)
		if (strncasecmp(line, name, length) == 0 && line[length] == ':')
			return line + length + 1 + strspn(line + length + 1, " \t");
	return "";
}

void http_exchange_release(struct http_exchange *exchange)
{
	assert(!exchange->handle);
	free(exchange->request.url);
	for (size_t i = 0; i < exchange->request.header_count; i++)
		free((char *)exchange->request.headers[i].value);
	if (exchange->reply.text != no_text)
		free(exchange->reply.text);
	free(exchange->reply.headers);
	*exchange = (struct http_exchange){0};
}

static int watch_socket(UNUSED CURL *handle, curl_socket_t fd, int what, void *argument,
                        UNUSED void *socket_argument)
{
	const struct http_client *client = argument;
	struct epoll_event event = {
		.events =
			(what & CURL_POLL_IN ? EPOLLIN : 0) | (what & CURL_POLL_OUT ? EPOLLOUT : 0),
		.data.fd = fd,
	};

	if (what == CURL_POLL_REMOVE)
		epoll_ctl(client->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
	else if (epoll_ctl(client->epoll_fd, EPOLL_CTL_MOD, fd, &event) < 0)
		epoll_ctl(client->epoll_fd, EPOLL_CTL_ADD, fd, &event);
	return 0;
}

static int set_timer(UNUSED CURLM *multi, long timeout_ms, void *argument)
{
	struct http_client *client = argument;

	client->timer_ns = timeout_ms < 0 ? NEVER_NS : clock_now_ns() + timeout_ms * NS_PER_MS;
	return 0;
}

void http_client_serve(struct http_client *client, uint64_t deadline_ns)
{
	struct epoll_event events[HTTP_MAX_CONNECTIONS];
	uint64_t now_ns = clock_now_ns(), until_ns = MIN(deadline_ns, client->timer_ns);
	uint64_t wait_ns = CLAMP(until_ns, now_ns, now_ns + 3600 * NS_PER_S) - now_ns;
	int count = epoll_wait(client->epoll_fd, events, ARRAY_SIZE(events),
	                       DIVIDE_UP(wait_ns, NS_PER_MS));

	for (const struct epoll_event *event = events; event < events + MAX(count, 0); event++) {
		int ready =
			(event->events & (EPOLLIN | EPOLLHUP | EPOLLERR) ? CURL_CSELECT_IN : 0) |
			(event->events & EPOLLOUT ? CURL_CSELECT_OUT : 0);

		if (event->data.fd == client->wakeup_fd)
			eventfd_read(client->wakeup_fd, &(eventfd_t){0});
		else
			curl_multi_socket_action(client->multi, event->data.fd, ready, &(int){0});
	}
	if (clock_now_ns() >= client->timer_ns) {
		client->timer_ns = NEVER_NS;
		curl_multi_socket_action(client->multi, CURL_SOCKET_TIMEOUT, 0, &(int){0});
	}
}

void http_client_wake(struct http_client *client)
{
	eventfd_write(client->wakeup_fd, 1);
}

int http_client_create(const char *ca_bundle, struct http_client **out, struct error *error)
{
	AUTO_FREE char *bundle = ca_bundle ? realpath(ca_bundle, NULL) : NULL;
	struct http_client *client;
	struct stat file = {0};

	if (ca_bundle && (!bundle || stat(bundle, &file) < 0))
		return error_set(error, -errno, "cannot open the CA bundle %s", ca_bundle);
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ||
	    !(client = malloc(sizeof(*client))))
		return error_no_memory(error);
	*client = (struct http_client){
		.multi = curl_multi_init(),
		.cookies = curl_share_init(),
		.ca_bundle = TAKE(bundle),
		.system_ca_bundle = system_ca_bundle(),
		.ca_bundle_is_folder = S_ISDIR(file.st_mode),
		.epoll_fd = epoll_create1(EPOLL_CLOEXEC),
		.wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.timer_ns = NEVER_NS,
	};
	struct epoll_event wakeup = {.events = EPOLLIN, .data.fd = client->wakeup_fd};
	bool can_wait = epoll_ctl(client->epoll_fd, EPOLL_CTL_ADD, client->wakeup_fd, &wakeup) == 0;

	if (!can_wait || !client->multi || !client->cookies) {
		http_client_destroy(client);
		return error_set(error, can_wait ? -ENOMEM : -EMFILE,
		                 "cannot start the HTTP client");
	}
	curl_share_setopt(client->cookies, CURLSHOPT_SHARE, CURL_LOCK_DATA_COOKIE);
	curl_multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, (long)HTTP_MAX_CONNECTIONS);
	curl_multi_setopt(client->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
	curl_multi_setopt(client->multi, CURLMOPT_SOCKETDATA, client);
	curl_multi_setopt(client->multi, CURLMOPT_TIMERFUNCTION, set_timer);
	curl_multi_setopt(client->multi, CURLMOPT_TIMERDATA, client);
	*out = client;
	return 0;
}

void http_client_destroy(struct http_client *client)
{
	if (!client)
		return;
	curl_multi_cleanup(client->multi);
	curl_share_cleanup(client->cookies);
	curl_global_cleanup();
	cleanup_descriptor(&client->epoll_fd);
	cleanup_descriptor(&client->wakeup_fd);
	free(client->ca_bundle);
	free(client);
}
