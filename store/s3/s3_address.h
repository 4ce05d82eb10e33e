/* Turns s3://bucket/key into a URL, by the settings, the environment and the profile. */
#pragma once

#include "store/s3/aws_profile.h"
#include "store/store.h"

struct s3_address {
	char *bucket;
	char *path;     /* the key, encoded as it is signed */
	char *endpoint; /* NULL: AWS's own for the region */
	char region[64];
	bool region_was_given;
	bool is_path_style;
};

/* The caller releases @address, whatever the outcome. */
int s3_address_parse(const char *location, const struct s3_options *options,
                     const struct aws_profile *profile, struct s3_address *address,
                     struct error *error);
void s3_address_release(struct s3_address *address);

/* False, and no change, if @region could not be part of a host's name. */
bool s3_address_set_region(struct s3_address *address, const char *region);

/* To be freed. NULL if memory is short. */
char *s3_address_url(const struct s3_address *address);
