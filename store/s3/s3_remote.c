/* S3's redirects are not followed: that would take the session token to another host. */
#include "store/s3/s3_remote.h"

#include <string.h>
#include <strings.h>
#include <xxhash.h>

#include "store/http/reply.h"
#include "store/s3/aws_credentials.h"
#include "store/s3/s3_address.h"

struct s3_remote {
	struct remote remote;
	struct aws_profile *profile;
	struct s3_address address;
	struct aws_credentials *credentials;
	bool is_anonymous, requester_pays;
	bool has_keys; /* at the latest attempt */
};

static struct s3_remote *s3_of(struct remote *remote)
{
	return CONTAINER_OF(remote, struct s3_remote, remote);
}

bool s3_is_url(const char *location)
{
	return strncasecmp(location, "s3://", 5) == 0;
}

static bool s3_prepare(struct remote_call *call, struct http_request *request)
{
	struct s3_remote *s3 = s3_of(call->remote);
	const char *payer = s3->requester_pays ? "requester" : NULL;
	const struct aws_keys *keys = aws_credentials_lock(s3->credentials);
	bool is_ready = (request->url = s3_address_url(&s3->address, call->key, call->query));

	s3->has_keys = keys->access_key != NULL;
	if (is_ready && s3->has_keys)
		is_ready =
			http_add_header(request, "x-amz-request-payer", payer) &&
			s3_sign(request, "UNSIGNED-PAYLOAD", keys, s3->address.region, time(NULL));
	aws_credentials_unlock(s3->credentials);
	return is_ready;
}

static int s3_steer(struct remote_call *call, int status)
{
	struct s3_remote *s3 = s3_of(call->remote);
	const struct http_reply *reply = &call->exchange.reply;
	char region[sizeof(s3->address.region)];

	/* Among many objects, one that is closed to us is no sign of bad credentials. */
	bool concerns_object =
		call->key && reply_has_code(reply, "@(AccessDenied|InvalidObjectState)");

	if (status == -EACCES && s3->remote.is_established && !call->is_brief && !concerns_object) {
		aws_credentials_distrust(s3->credentials);
		return -EAGAIN;
	}
	if (status == -EACCES && s3->is_anonymous)
		error_prefix(&call->error, "anonymous");
	else if (status == -EACCES && !s3->has_keys)
		error_prefix(&call->error,
		             "no credentials were found (on EC2, set s3_role=instance)");
	if (status == 0 || status == -EAGAIN || s3->remote.is_established)
		return status;

	const char *named = reply_find(reply->text, "Region", region, sizeof(region))
	                            ? region
	                            : http_reply_header(reply, "x-amz-bucket-region");

	return s3_address_learn_region(&s3->address, named, &call->error) ?: status;
}

static void s3_close(struct remote *remote)
{
	struct s3_remote *s3 = s3_of(remote);

	aws_credentials_free(s3->credentials);
	s3_address_release(&s3->address);
	aws_profile_free(s3->profile);
}

static int open_remote(const char *location, bool is_prefix, const struct store_options *options,
                       struct remote **out, struct error *error)
{
	static const struct remote_operations operations = {
		.prepare = s3_prepare, .steer = s3_steer, .close = s3_close, .server = "endpoint"};
	struct s3_remote *s3 = calloc(1, sizeof(*s3));

	if (!s3)
		return error_no_memory(error);
	AUTO(remote) remote = &s3->remote;

	remote->operations = &operations;
	remote->name = strdup(location);
	s3->is_anonymous = options->s3.anonymous;
	s3->requester_pays = options->s3.requester_pays;
	if (!remote->name)
		return error_no_memory(error);

	int status = aws_profile_load(options->s3.profile, &s3->profile, error);

	if (status == 0)
		status = s3_address_parse(location, &options->s3, s3->profile, &s3->address, error);
	if (status == 0 && !is_prefix &&
	    (!s3->address.key[0] || location[strlen(location) - 1] == '/'))
		status = error_say(
			error, -EINVAL,
			"%s names no object: expected s3://BUCKET/KEY, or where loose files will do, a prefix that ends in a slash",
			location);
	if (status == 0 && options->s3.range_cache)
		status = range_cache_open(&remote->cache, options->s3.range_cache, error);
	if (status == 0)
		status = remote_start(remote, options, aws_profile_get(s3->profile, "ca_bundle"),
		                      error);
	if (status == 0)
		status = aws_credentials_create(options, s3->profile, &s3->credentials, error);
	if (status == 0)
		*out = TAKE(remote);
	return status;
}

int s3_remote_open(const char *location, const struct store_options *options, struct remote **out,
                   struct error *error)
{
	return open_remote(location, false, options, out, error);
}

int s3_remote_open_prefix(const char *location, const struct store_options *options,
                          struct remote **out, struct error *error)
{
	return open_remote(location, true, options, out, error);
}

uint64_t s3_remote_identity(struct remote *remote)
{
	const char *endpoint = s3_of(remote)->address.endpoint ?: "";

	return XXH3_64bits_withSeed(remote->name, strlen(remote->name),
	                            XXH3_64bits(endpoint, strlen(endpoint)));
}
