#include "store/s3/s3_address.h"

#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "store/http/http.h"

#define DEFAULT_REGION "us-east-1"
#define BUCKET_PATTERN "+([a-zA-Z0-9._-])"

static bool matches(const char *pattern, const char *text)
{
	return fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

static bool is_region(const char *text)
{
	return strlen(text) < S3_REGION_BYTES && matches("+([a-zA-Z0-9_-])", text);
}

static const char *configured_region(const struct aws_profile *profile)
{
	return FIRST_OF(aws_environment("AWS_REGION"), aws_environment("AWS_DEFAULT_REGION"),
	                aws_profile_get(profile, "region"));
}

static const char *configured_endpoint(const struct aws_profile *profile, const char *variable,
                                       const char *key)
{
	return FIRST_OF(aws_environment(variable), aws_environment("AWS_ENDPOINT_URL"),
	                aws_profile_get(profile, key), aws_profile_get(profile, "endpoint_url"));
}

static char *with_scheme(const char *endpoint)
{
	return text_format("%s%s", strstr(endpoint, "://") ? "" : "https://", endpoint);
}

/* Ceph's TENANT:BUCKET, as opposed to HOST:PORT and ACCESS_KEY:SECRET/WITH/SLASHES@BUCKET. */
static bool has_tenant(const char *bucket, const char *key)
{
	return matches("*([a-zA-Z0-9_]):" BUCKET_PATTERN, bucket) &&
	       !matches("*:+([0-9])", bucket) &&
	       !(matches("+([A-Z0-9]):*", bucket) && strchr(key, '@'));
}

static int parse_location(const char *location, struct s3_address *address, struct error *error)
{
	AUTO_FREE char *copy = strdup(location + strlen("s3://"));
	char *key = copy, *bucket = strsep(&key, "/");

	if (!copy || !(address->bucket = http_escape(bucket)) ||
	    !(address->key = http_escape_except(key ?: "", "/")))
		return error_no_memory(error);
	/* This one is not quoted back, since it may hold a secret. */
	if (!matches(BUCKET_PATTERN, bucket) && !has_tenant(bucket, key ?: ""))
		return error_say(
			error, -EINVAL,
			"expected s3://BUCKET/KEY, with only letters, digits, dots, hyphens "
			"and underscores in the bucket's name; a host goes in s3_endpoint");
	return 0;
}

static int set_endpoint(struct s3_address *address, const char *endpoint, struct error *error)
{
	AUTO_FREE char *url = with_scheme(endpoint);

	if (!url)
		return error_no_memory(error);
	address->endpoint = http_url_without_secrets(url);
	if (!address->endpoint || !http_is_url(address->endpoint))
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
	address->is_path_style = strcasecmp(style, "path") == 0 || strchr(address->bucket, '%');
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
	const char *endpoint =
		options->endpoint
			?: configured_endpoint(profile, "AWS_ENDPOINT_URL_S3", "s3.endpoint_url");
	const char *region = options->region ?: configured_region(profile);
	const char *style =
		FIRST_OF(options->addressing, aws_profile_get(profile, "s3.addressing_style"));
	int status = parse_location(location, address, error);

	if (status == 0 && endpoint)
		status = set_endpoint(address, endpoint, error);
	if (status < 0)
		return status;
	if (region && !is_region(region))
		return error_say(error, -EINVAL, "'%s' is not the name of a region", region);
	snprintf(address->region, sizeof(address->region), "%s", region ?: DEFAULT_REGION);
	address->region_is_fixed = region != NULL;
	return choose_style(address, style, error);
}

void s3_address_release(struct s3_address *address)
{
	free(address->bucket);
	free(address->key);
	free(address->endpoint);
}

int s3_address_learn_region(struct s3_address *address, const char *region, struct error *error)
{
	if (!is_region(region) || strcmp(region, address->region) == 0)
		return 0;
	if (address->region_is_fixed)
		return error_say(error, -EINVAL, "the bucket is in region %s, not in %s", region,
		                 address->region);
	snprintf(address->region, sizeof(address->region), "%s", region);
	address->region_is_fixed = true;
	return -EAGAIN;
}

static const char *domain_of(const char *region)
{
	static const char *const partitions[][2] = {
		{"cn-*", "amazonaws.com.cn"},    {"eusc-*", "amazonaws.eu"},
		{"us-iso-*", "c2s.ic.gov"},      {"us-isob-*", "sc2s.sgov.gov"},
		{"us-isof-*", "csp.hci.ic.gov"}, {"eu-isoe-*", "cloud.adc-e.uk"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(partitions); i++)
		if (matches(partitions[i][0], region))
			return partitions[i][1];
	return "amazonaws.com";
}

char *s3_address_url(const struct s3_address *address, const char *key, const char *query)
{
	const char *endpoint = address->endpoint, *mark = query ? "?" : "";
	char aws[128];

	if (!endpoint) {
		snprintf(aws, sizeof(aws), "https://s3.%s.%s", address->region,
		         domain_of(address->region));
		endpoint = aws;
	}
	if (address->is_path_style)
		return text_format("%s/%s/%s%s%s", endpoint, address->bucket, key ?: address->key,
		                   mark, query ?: "");

	const char *host = strchr(endpoint, ':') + strlen("://");

	return text_format("%.*s%s.%s/%s%s%s", (int)(host - endpoint), endpoint, address->bucket,
	                   host, key ?: address->key, mark, query ?: "");
}

char *aws_sts_url(const struct aws_profile *profile)
{
	const char *endpoint =
		configured_endpoint(profile, "AWS_ENDPOINT_URL_STS", "sts.endpoint_url");
	const char *region = configured_region(profile);

	if (endpoint)
		return with_scheme(endpoint);
	if (!region || !is_region(region))
		region = DEFAULT_REGION;
	return text_format("https://sts.%s.%s", region, domain_of(region));
}
