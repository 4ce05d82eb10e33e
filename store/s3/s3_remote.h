/* An object on S3, or all those under a prefix. */
#pragma once

#include "store/http/remote.h"

bool s3_is_url(const char *location);

/* Finds the keys, but sends nothing to the object's server yet. */
int s3_remote_open(const char *location, const struct store_options *options, struct remote **out,
                   struct error *error);
int s3_remote_open_prefix(const char *location, const struct store_options *options,
                          struct remote **out, struct error *error);

/* Of its address and its endpoint. */
uint64_t s3_remote_identity(struct remote *remote);
