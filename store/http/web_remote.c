/*
 * The URL's redirects are followed once, and their target serves until it refuses. Then one request
 * resolves the URL again, and asks for no range, since some servers sign the target for that range
 * alone.
 */
#include "store/http/web_remote.h"

#include <fnmatch.h>
#include <openssl/evp.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

#define MAX_REDIRECTS 10
/* A redirect's target may have been one mirror of many. */
#define FAILURES_BEFORE_RESOLVING 3

struct web_remote {
	struct remote remote;
	char *url;           /* without user and password */
	char *authorization; /* for the URL's own scheme, host and port; or NULL */
	char *target;        /* NULL if the URL does not redirect */
	unsigned generation; /* of the target */
	bool targets_are_single_use;
	const struct remote_call *resolver; /* or NULL */
};

static struct web_remote *web_of(struct remote *remote)
{
	return CONTAINER_OF(remote, struct web_remote, remote);
}

static char *basic_authorization(const char *login)
{
	AUTO_FREE unsigned char *encoded = malloc(2 * strlen(login) + 4);

	if (!encoded)
		return NULL;
	EVP_EncodeBlock(encoded, (const unsigned char *)login, strlen(login));
	return text_format("Basic %s", encoded);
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
	*header = text_format("Bearer %s", token);
	return *header ? 0 : error_no_memory(error);
}

static bool have_same_origin(const char *url, const char *other)
{
	const char *path = strchr(strstr(url, "://") + strlen("://"), '/');

	return strncasecmp(url, other, path + 1 - url) == 0;
}

static bool web_prepare(struct remote_call *call, struct http_request *request)
{
	const struct web_remote *web = web_of(call->remote);
	const char *url = call->route.url ?: web->url;

	if (web->resolver == call) {
		request->range.length = 0;
	} else if (web->target && !call->route.url) {
		url = web->target;
		call->route.generation = web->generation;
	}
	request->url = strdup(url);
	return request->url && (!have_same_origin(web->url, url) ||
	                        http_add_header(request, "authorization", web->authorization));
}

/* Makes the call start afresh. */
static void reset_route(struct web_remote *web, struct remote_call *call)
{
	if (web->resolver == call)
		web->resolver = NULL;
	free(call->route.url);
	call->route = (struct remote_route){0};
}

static int follow_redirect(struct web_remote *web, struct remote_call *call, const char *location)
{
	const char *from = call->exchange.request.url;
	char *url = http_url_resolve(from, location);
	bool is_allowed = url && http_is_url(url) &&
	                  (strncmp(url, "https:", 6) == 0 || strncmp(from, url, 5) == 0);

	free(call->route.url);
	call->route.url = url;
	if (is_allowed && ++call->route.redirects <= MAX_REDIRECTS)
		return REMOTE_SEND_AGAIN;
	reset_route(web, call);
	if (!is_allowed)
		return error_say(&call->error, -EIO, "the server redirects to no HTTPS URL");
	return error_say(&call->error, -EIO, "the server redirects over %d times", MAX_REDIRECTS);
}

static void set_target(struct web_remote *web, char *url)
{
	free(web->target);
	web->target = url;
	web->generation++;
}

/* For a call to which the target is of no use. It waits while another one resolves the URL. */
static int replace_target(struct web_remote *web, const struct remote_call *call)
{
	if (call->route.has_resolved) {
		web->targets_are_single_use = true;
		set_target(web, NULL);
	} else if (web->resolver) {
		return -EAGAIN;
	} else {
		web->resolver = call;
	}
	return REMOTE_SEND_AGAIN;
}

static int web_steer(struct remote_call *call, int status)
{
	struct web_remote *web = web_of(call->remote);
	const struct http_reply *reply = &call->exchange.reply;
	const char *location = http_reply_header(reply, "Location");

	if (reply->status / 100 == 3 && *location)
		return follow_redirect(web, call, location);

	struct remote_route past = call->route;
	bool is_success = reply->status / 100 == 2, was_redirected = past.redirects > 0;
	bool has_failed_often = call->failures == FAILURES_BEFORE_RESOLVING && !past.has_resolved;
	bool is_refused = !is_success && (status != -EAGAIN || has_failed_often);
	/* Whatever the target says to a request for all of the object, it may serve ranges. */
	bool has_resolved = web->resolver == call && (is_success || was_redirected);

	if (has_resolved || (is_success && was_redirected && !web->targets_are_single_use))
		set_target(web, TAKE(call->route.url));
	reset_route(web, call);
	call->route.has_resolved = has_resolved;

	if (has_resolved)
		return REMOTE_SEND_AGAIN;
	if (!is_refused || past.generation == 0)
		return status;
	if (past.generation != web->generation)
		return REMOTE_SEND_AGAIN;
	call->route.has_resolved = past.has_resolved;
	return replace_target(web, call);
}

static void web_close(struct remote *remote)
{
	struct web_remote *web = web_of(remote);

	free(web->url);
	free(web->authorization);
	free(web->target);
}

int web_remote_open(const char *url, const struct store_options *options, struct remote **out,
                    struct error *error)
{
	static const struct remote_operations operations = {
		.prepare = web_prepare, .steer = web_steer, .close = web_close, .server = "server"};
	AUTO_FREE char *login = NULL;
	int status = 0;

	if (!http_is_url(url))
		return error_say(error, -EINVAL,
		                 "%.*s:// is not supported: give a path, an http(s):// URL, or "
		                 "s3://BUCKET/KEY with the store's address in s3_endpoint",
		                 (int)strcspn(url, ":"), url);
	struct web_remote *web = calloc(1, sizeof(*web));

	if (!web)
		return error_no_memory(error);
	AUTO(remote) remote = &web->remote;

	remote->operations = &operations;
	remote->name = http_url_without_secrets(url);
	web->url = http_url_without_login(url, &login);
	if (!remote->name || !web->url)
		return error_say(error, -EINVAL, "the image's URL is malformed (a space is %%20)");
	if (login && !(web->authorization = basic_authorization(login)))
		return error_no_memory(error);
	if (options->bearer_token_file && !login)
		status = read_bearer_token(options->bearer_token_file, &web->authorization, error);
	if (status == 0)
		status = remote_start(remote, options, NULL, error);
	if (status == 0)
		*out = TAKE(remote);
	return status;
}
