/* Turns s3://bucket/key into a URL, by the settings, the environment and the profile. */
#pragma once

#include "store/options.h"
#include "store/s3/aws_profile.h"

#define S3_REGION_BYTES 64

struct s3_address {
	char *bucket, *key; /* both encoded as they are signed */
	char *endpoint;     /* NULL: AWS's own for the region */
	char region[S3_REGION_BYTES];
	bool region_is_fixed;
	bool is_path_style;
};

/* The caller releases @address, whatever the outcome. */
int s3_address_parse(const char *location, const struct s3_options *options,
                     const struct aws_profile *profile, struct s3_address *address,
                     struct error *error);
void s3_address_release(struct s3_address *address);

/*
 * Takes the region that a refusal names. Returns -EAGAIN if the address has changed, -EINVAL if
 * it may not, and 0 if @region is the same or no region's name.
 */
int s3_address_learn_region(struct s3_address *address, const char *region, struct error *error);

/* To be freed. NULL if memory is short. @key is NULL for the address's, and @query for none. */
char *s3_address_url(const struct s3_address *address, const char *key, const char *query);

/* Where a web identity gets its keys. To be freed. NULL if memory is short. */
char *aws_sts_url(const struct aws_profile *profile);
