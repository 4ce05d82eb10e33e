#include "store/http/web_address.h"

#include <fnmatch.h>
#include <openssl/evp.h>
#include <string.h>
#include <strings.h>

#include "base/cleanup.h"
#include "base/text.h"

#define MAX_REDIRECTS 10

static char *basic_authorization(const char *login)
{
	AUTO_FREE unsigned char *encoded = malloc(2 * strlen(login) + 4);

	if (!encoded)
		return NULL;
	EVP_EncodeBlock(encoded, (const unsigned char *)login, strlen(login));
	return text_format("Authorization: Basic %s", encoded);
}

static int read_bearer_token(const char *path, char **header, struct error *error)
{
	AUTO_FREE char *text = NULL;
	int status = text_read_file(path, &text, NULL);

	/* The path is not shown, since it may be the token itself by mistake. */
	if (status < 0)
		return error_set(error, status, "cannot read the bearer_token_file");

	/* An editor may have added a byte order mark. */
	char *rest, *token = strtok_r(text, " \t\r\n\xef\xbb\xbf", &rest);

	if (!token || rest[strspn(rest, " \t\r\n")] || fnmatch("*[^!-~]*", token, 0) == 0)
		return error_say(error, -EINVAL, "%s must hold a token and nothing else", path);
	*header = text_format("Authorization: Bearer %s", token);
	return *header ? 0 : error_no_memory(error);
}

int web_address_parse(const char *url, const char *token_file, struct web_address *address,
                      struct error *error)
{
	AUTO_FREE char *login = NULL;

	address->url = http_url_without_login(url, &login);
	if (!address->url)
		return error_say(error, -EINVAL, "the image's URL is malformed (a space is %%20)");
	if (login && !(address->authorization = basic_authorization(login)))
		return error_no_memory(error);
	if (token_file && !login)
		return read_bearer_token(token_file, &address->authorization, error);
	return 0;
}

void web_address_release(struct web_address *address)
{
	free(address->url);
	free(address->authorization);
	free(address->target);
}

static bool have_same_origin(const char *url, const char *other)
{
	const char *path = strchr(strstr(url, "://") + strlen("://"), '/');

	return strncasecmp(url, other, path + 1 - url) == 0;
}

void web_route_prepare(struct web_route *route, const struct web_address *address,
                       struct http_exchange *exchange)
{
	bool is_resolving = address->resolver == route;
	bool takes_target = address->target && !is_resolving && route->redirects == 0;

	if (takes_target) {
		route->url = strdup(address->target);
		route->generation = address->generation;
	}
	exchange->url = route->url ?: address->url;
	exchange->headers[HTTP_MAX_HEADERS - 1] =
		have_same_origin(address->url, exchange->url) ? address->authorization : NULL;
	if (is_resolving)
		exchange->range.length = 0;
}

static int follow_redirect(struct web_route *route, const char *from, const char *location,
                           struct error *error)
{
	char *url = http_url_resolve(from, location);
	bool is_allowed = url && (strncmp(url, "https:", 6) == 0 ||
	                          (strncmp(url, "http:", 5) == 0 && strncmp(from, url, 5) == 0));

	free(route->url);
	route->url = url;
	if (!is_allowed)
		return error_say(error, -EIO, "the server redirects to no HTTPS URL");
	if (++route->redirects > MAX_REDIRECTS)
		return error_say(error, -EIO, "the server redirects over %d times", MAX_REDIRECTS);
	return WEB_SEND_AGAIN;
}

static void set_target(struct web_address *address, char *url)
{
	free(address->target);
	address->target = url;
	address->generation++;
}

/* Returns the step for a route whose target is of no use. */
static int replace_target(const struct web_route *route, struct web_address *address)
{
	if (route->has_resolved) {
		address->targets_are_single_use = true;
		set_target(address, NULL);
	} else if (address->resolver) {
		return WEB_WAIT;
	} else {
		address->resolver = route;
	}
	return WEB_SEND_AGAIN;
}

int web_route_advance(struct web_route *route, struct web_address *address,
                      const struct http_exchange *exchange, bool is_refused, struct error *error)
{
	const struct http_reply *reply = &exchange->reply;
	const char *location = http_reply_header(reply, "Location");

	if (reply->status / 100 == 3 && *location)
		return follow_redirect(route, exchange->url, location, error);

	bool is_success = reply->status / 100 == 2;
	bool was_redirected = route->redirects > 0;
	/* Whatever the target says to a request for all of the object, it may serve ranges. */
	bool has_resolved = address->resolver == route && (is_success || was_redirected);
	struct web_route past = *route;

	if (has_resolved || (is_success && was_redirected && !address->targets_are_single_use))
		set_target(address, TAKE(route->url));
	web_route_reset(route, address);
	route->has_resolved = has_resolved;

	if (has_resolved)
		return WEB_SEND_AGAIN;
	if (!is_refused || past.generation == 0)
		return WEB_ARRIVED;
	if (past.generation != address->generation)
		return WEB_SEND_AGAIN;
	route->has_resolved = past.has_resolved;
	return replace_target(route, address);
}

void web_route_reset(struct web_route *route, struct web_address *address)
{
	if (address->resolver == route)
		address->resolver = NULL;
	free(route->url);
	*route = (struct web_route){0};
}
