/* Many HTTP exchanges at once over kept-alive connections: our one use of libcurl. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define HTTP_MAX_CONNECTIONS 256
#define HTTP_MAX_HEADERS 8

/* One thread at a time may use a client, but any may wake it. */
struct http_client;

struct http_header {
	const char *name; /* in lower case */
	const char *value;
};

/* What a GET asks for, unless the length is 0. The buffer receives the body of a 206. */
struct http_range {
	uint64_t offset;
	size_t length;
	uint8_t *buffer;
};

/* It owns its URL and its headers' values, and borrows the rest. */
struct http_request {
	const char *method;
	char *url;
	struct http_header headers[HTTP_MAX_HEADERS];
	size_t header_count;
	const void *body;
	size_t body_bytes;
	struct http_range range;
	size_t max_text_bytes; /* of the reply; 0 is enough for an error's */
	bool avoids_proxy;
};

enum http_outcome {
	HTTP_ANSWERED,
	HTTP_BROKEN,      /* a reset, a stall, or a body that was cut */
	HTTP_UNREACHABLE, /* no such host, nobody listening, or no TLS */
};

struct http_reply {
	enum http_outcome outcome;
	const char *failure; /* unless answered */
	long status;         /* 0 if no head arrived */
	size_t range_bytes;  /* that reached the request's range buffer */
	uint64_t wait_ns;    /* for the head */
	uint64_t body_ns;
	uint64_t retry_after_s; /* for which the server wants no requests */

	/* The start of any body but a range's; an error's is without the request's secrets. */
	char *text; /* never NULL once the exchange has ended */
	char *headers;
	size_t text_bytes, header_bytes;
};

/* The caller zeroes an exchange, fills in the request, and leaves it alone until it has ended. */
struct http_exchange {
	struct http_request request;
	struct http_reply reply;

	/* The client's. */
	void *handle;
	struct curl_slist *header_lines;
	bool body_is_too_long;
	char message[256];
};

/* @ca_bundle is a file, a folder or NULL. The client keeps cookies, and follows no redirect. */
int http_client_create(const char *ca_bundle, struct http_client **out, struct error *error);

/* No exchange may be under way. */
void http_client_destroy(struct http_client *client);

/* Waits for the network, http_client_wake() or @deadline_ns, and moves what bytes it can. */
void http_client_serve(struct http_client *client, uint64_t deadline_ns);
void http_client_wake(struct http_client *client);

/* Gives an exchange that has come to its end, with its reply; or NULL. */
struct http_exchange *http_client_take_ended(struct http_client *client);

/* Copies @value, which is one line; a NULL one adds nothing. False if memory is short. */
bool http_add_header(struct http_request *request, const char *name, const char *value);

/* False if memory is short, and then the exchange is still to be broken off. */
bool http_start(struct http_client *client, struct http_exchange *exchange);

/* Of the two bodies, so far. */
uint64_t http_moved_bytes(const struct http_exchange *exchange);

/* Ends the exchange as HTTP_BROKEN. That closes its connection, so the next one gets another. */
void http_break_off(struct http_client *client, struct http_exchange *exchange, const char *cause);

/* Frees the request and the reply, and leaves all zeros. */
void http_exchange_release(struct http_exchange *exchange);

/* "" if the reply has none. */
const char *http_reply_header(const struct http_reply *reply, const char *name);

bool http_is_url(const char *text);

/*
 * These give a copy to be freed, or NULL if the URL is malformed. It has a path, and names no port
 * that its scheme implies.
 */
char *http_url_without_secrets(const char *text); /* which are user, password and query */
char *http_url_without_login(const char *text, char **login); /* "USER:PASSWORD" or NULL */
char *http_url_resolve(const char *base, const char *reference);

/* A copy of @text, percent-encoded as one component of a URL. NULL if memory is short. */
char *http_escape(const char *text);
char *http_escape_except(const char *text, const char *kept);

/* Decodes in place, a plus as a space too, and gives the new length. False if memory is short. */
bool http_unescape_form(char *text, size_t *length);
