/*
 * Where the requests for an object on a web server go. The URL's redirects are followed once, and
 * their target serves until it refuses. Then one request resolves the URL again, and asks for no
 * range, since some servers sign the target for that range alone. All runs on one thread.
 */
#pragma once

#include "store/http/http.h"

struct web_address {
	char *url;           /* without user and password */
	char *authorization; /* a header for the URL's own scheme, host and port; or NULL */
	char *target;        /* NULL if the URL does not redirect */
	unsigned generation; /* of the target */
	bool targets_are_single_use;
	const struct web_route *resolver; /* or NULL */
};

/* The way of one call. All zeros is ready for use. */
struct web_route {
	char *url; /* NULL for the address's own */
	unsigned redirects;
	unsigned generation; /* of the target that it went to, or 0 */
	bool has_resolved;
};

enum web_step {
	WEB_ARRIVED, /* the reply is the object's */
	WEB_SEND_AGAIN,
	WEB_WAIT, /* another call is resolving the URL */
};

/* @token_file may be NULL. The caller releases @address, whatever the outcome. */
int web_address_parse(const char *url, const char *token_file, struct web_address *address,
                      struct error *error);
void web_address_release(struct web_address *address);

/* Gives @exchange its URL and its last header, and may take its range away. */
void web_route_prepare(struct web_route *route, const struct web_address *address,
                       struct http_exchange *exchange);

/* Returns an enum web_step or a negative errno. @is_refused: asking there again is of no use. */
int web_route_advance(struct web_route *route, struct web_address *address,
                      const struct http_exchange *exchange, bool is_refused, struct error *error);

/* Makes the route start afresh. */
void web_route_reset(struct web_route *route, struct web_address *address);
