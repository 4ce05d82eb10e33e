/* Many HTTP exchanges at once over kept-alive connections: our one use of libcurl. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/list.h"

#define HTTP_MAX_HEADERS 8

struct http_client;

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

	/* Never NULL after done(). The text is the start of any body but a range's. */
	char *text;
	char *etag, *last_modified, *content_range, *bucket_region;
	char *final_url; /* NULL unless a redirect was followed */
};

/* The caller owns an exchange and all that it points to, and leaves them alone until done(). */
struct http_exchange {
	const char *method;
	const char *url;
	const char *headers[HTTP_MAX_HEADERS]; /* "Name: value"; a NULL is skipped */
	const void *body;
	size_t body_bytes;
	uint8_t *range_buffer; /* receives the body of a 206 */
	size_t range_capacity;

	/* With a key, the request is signed for S3. */
	const char *access_key, *secret_key, *region;
	bool follows_redirects;
	bool avoids_proxy;

	uint64_t not_before_ns;
	/* The exchange has stalled once it takes stall_ns to move another stall_bytes. */
	uint64_t stall_ns;
	size_t stall_bytes;

	/* Runs on the client's thread. It may submit, but not wait. */
	void (*done)(struct http_exchange *exchange);
	struct http_reply reply;

	struct list link; /* the client's */
};

/* @ca_bundle may be NULL. */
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

void http_reply_release(struct http_reply *reply);

/* A copy of @url without user, password and query. NULL if it is malformed. */
char *http_url_without_secrets(const char *url);

/* A copy of @text, percent-encoded as one component of a URL. NULL if memory is short. */
char *http_escape(const char *text);
