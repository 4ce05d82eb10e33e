#include "store/s3/s3_address.h"

#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "store/http/http.h"

#define DEFAULT_REGION "us-east-1"

static bool matches(const char *pattern, const char *text)
{
	return fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

/* As a URL's component, but for its slashes. */
static char *encode_key(const char *key)
{
	char *text = http_escape(key), *out = text;

	if (!text)
		return NULL;
	for (const char *in = text; *in; in++) {
		bool is_slash = strncmp(in, "%2F", 3) == 0;

		*out++ = is_slash ? '/' : *in;
		in += is_slash ? 2 : 0;
	}
	*out = '\0';
	return text;
}

static int parse_location(const char *location, struct s3_address *address, struct error *error)
{
	const char *bucket = location + strlen("s3://"), *slash = strchrnul(bucket, '/');

	address->bucket = strndup(bucket, slash - bucket);
	address->path = encode_key(*slash ? slash + 1 : slash);
	if (!address->bucket || !address->path)
		return error_no_memory(error);
	/* This one is not quoted back: people try s3://KEY:SECRET@bucket. */
	if (!matches("+([a-zA-Z0-9._-])", address->bucket))
		return error_say(
			error, -EINVAL,
			"expected s3://BUCKET/KEY, with only letters, digits, dots, hyphens "
			"and underscores in the bucket's name");
	if (matches("?(*/)", address->path))
		return error_say(error, -EINVAL, "%s names no object: expected s3://BUCKET/KEY",
		                 location);
	return 0;
}

static int set_endpoint(struct s3_address *address, const char *endpoint, struct error *error)
{
	AUTO_FREE char *url =
		text_format("%s%s", strstr(endpoint, "://") ? "" : "https://", endpoint);

	if (!url)
		return error_no_memory(error);
	address->endpoint = http_url_without_secrets(url);
	if (!address->endpoint || !matches("http?(s)://*", address->endpoint))
		return error_say(error, -EINVAL, "the S3 endpoint is not an http(s) URL");

	char *last = address->endpoint + strlen(address->endpoint) - 1;

	if (*last == '/')
		*last = '\0';
	return 0;
}

static int choose_style(struct s3_address *address, const char *style, struct error *error)
{
	if (!style || strcasecmp(style, "auto") == 0) {
		/* OSS knows no other style. A dot in the bucket's name would fail AWS's
		 * certificate. */
		bool is_virtual =
			!address->endpoint || matches("*.aliyuncs.com", address->endpoint);

		address->is_path_style = !is_virtual || !matches("+([a-z0-9-])", address->bucket);
		return 0;
	}
	address->is_path_style = strcasecmp(style, "path") == 0;
	if (!address->is_path_style && strcasecmp(style, "virtual") != 0)
		return error_say(error, -EINVAL,
		                 "the S3 addressing style is auto, path or virtual, not '%s'",
		                 style);
	return 0;
}

int s3_address_parse(const char *location, const struct s3_options *options,
                     const struct aws_profile *profile, struct s3_address *address,
                     struct error *error)
{
	const char *endpoint = FIRST_OF(options->endpoint, aws_environment("AWS_ENDPOINT_URL_S3"),
	                                aws_environment("AWS_ENDPOINT_URL"),
	                                aws_profile_get(profile, "s3.endpoint_url"),
	                                aws_profile_get(profile, "endpoint_url"));
	const char *region =
		FIRST_OF(options->region, aws_environment("AWS_REGION"),
	                 aws_environment("AWS_DEFAULT_REGION"), aws_profile_get(profile, "region"));
	const char *style =
		FIRST_OF(options->addressing, aws_profile_get(profile, "s3.addressing_style"));
	int status = parse_location(location, address, error);

	if (status == 0 && endpoint)
		status = set_endpoint(address, endpoint, error);
	if (status < 0)
		return status;
	address->region_was_given = region != NULL;
	if (!s3_address_set_region(address, region ? region : DEFAULT_REGION))
		return error_say(error, -EINVAL, "'%s' is not the name of a region", region);
	return choose_style(address, style, error);
}

void s3_address_release(struct s3_address *address)
{
	free(address->bucket);
	free(address->path);
	free(address->endpoint);
}

bool s3_address_set_region(struct s3_address *address, const char *region)
{
	size_t length = strlen(region);

	if (length >= sizeof(address->region) || !matches("+([a-zA-Z0-9_-])", region))
		return false;
	memcpy(address->region, region, length + 1);
	return true;
}

char *s3_address_url(const struct s3_address *address)
{
	const char *endpoint = address->endpoint;
	char aws[128];

	if (!endpoint) {
		snprintf(aws, sizeof(aws), "https://s3.%s.amazonaws.com%s", address->region,
		         matches("cn-*", address->region) ? ".cn" : "");
		endpoint = aws;
	}
	if (address->is_path_style)
		return text_format("%s/%s/%s", endpoint, address->bucket, address->path);

	const char *host = strchr(endpoint, ':') + strlen("://");

	return text_format("%.*s%s.%s/%s", (int)(host - endpoint), endpoint, address->bucket, host,
	                   address->path);
}
