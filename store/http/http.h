/* Many HTTP exchanges at once over kept-alive connections: our one use of libcurl. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/list.h"

#define HTTP_MAX_HEADERS 8

struct http_client;
struct http_transfer;

enum http_outcome {
	HTTP_ANSWERED,
	HTTP_BROKEN,      /* a reset, or a body that was cut */
	HTTP_STALLED,     /* less progress than was asked for */
	HTTP_UNREACHABLE, /* no such host, nobody listening, or no TLS */
	HTTP_CANCELLED,
};

struct http_reply {
	enum http_outcome outcome;
	char failure[256];  /* unless answered */
	long status;        /* 0 if no head arrived */
	size_t range_bytes; /* that reached the exchange's range buffer */
	uint64_t wait_ns;   /* for the head */
	uint64_t body_ns;
	uint64_t retry_after_s; /* for which the server wants no requests */

	/* The start of any body but a range's; an error's is without the request's secrets. */
	char *text; /* never NULL after done() */
	char *headers;
	size_t header_bytes;
};

/* What a GET asks for, unless the length is 0. The buffer receives the body of a 206. */
struct http_range {
	uint64_t offset;
	size_t length;
	uint8_t *buffer;
};

/* The caller owns an exchange and all that it points to, and leaves them alone until done(). */
struct http_exchange {
	const char *method;
	const char *url;
	const char *headers[HTTP_MAX_HEADERS]; /* "Name: value" on one line, or NULL */
	const void *body;
	size_t body_bytes;
	struct http_range range;
	bool avoids_proxy;

	uint64_t not_before_ns;
	uint64_t not_after_ns; /* the rate limit holds it back no longer */
	/* The exchange has stalled once it takes stall_ns to move another stall_bytes. */
	uint64_t stall_ns;
	size_t stall_bytes;

	/* Optional. Completes the request, just before it starts. False if memory is short. */
	bool (*prepare)(struct http_exchange *exchange);
	/* Both run on the client's thread. This one may submit, but not wait. */
	void (*done)(struct http_exchange *exchange);
	struct http_reply reply;

	/* The client's. */
	struct list link;
	struct http_transfer *transfer;
};

/* @ca_bundle is a file, a folder or NULL. The client keeps cookies, and follows no redirect. */
int http_client_create(const char *ca_bundle, struct http_client **out, struct error *error);

/* Ends the exchanges that are under way, and all later ones until it is resumed. */
void http_client_cancel(struct http_client *client);
void http_client_resume(struct http_client *client);

/* No exchange may be under way. */
void http_client_destroy(struct http_client *client);

/* Any thread may call. Releases the exchange's earlier reply. */
void http_submit(struct http_client *client, struct http_exchange *exchange);

/* Submits and waits. */
void http_perform(struct http_client *client, struct http_exchange *exchange);

/* "" if the reply has none. */
const char *http_reply_header(const struct http_reply *reply, const char *name);
void http_reply_release(struct http_reply *reply);

/*
 * These give a copy to be freed, or NULL if the URL is malformed. It has a path, and names no port
 * that its scheme implies.
 */
char *http_url_without_secrets(const char *url); /* which are user, password and query */
char *http_url_without_login(const char *url, char **login); /* "USER:PASSWORD" or NULL */
char *http_url_resolve(const char *base, const char *reference);

/* A copy of @text, percent-encoded as one component of a URL. NULL if memory is short. */
char *http_escape(const char *text);
char *http_escape_except(const char *text, const char *kept);
