/* An object on S3. */
#pragma once

#include "store/http/remote.h"

bool s3_is_url(const char *location);

/* Finds the keys, but sends nothing to the object's server yet. */
int s3_remote_open(const char *location, const struct store_options *options, struct remote **out,
                   struct error *error);
