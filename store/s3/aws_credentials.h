/* The keys that sign requests, found as the AWS tools find them and reloaded as they expire. */
#pragma once

#include "store/options.h"
#include "store/s3/aws_profile.h"
#include "store/s3/s3_signature.h"

/* Any thread may call. A reload runs in the background; if it fails it warns, and the keys stay. */
struct aws_credentials;

/* Blocks until it has the first keys. Borrows @profile. */
int aws_credentials_create(const struct store_options *options, const struct aws_profile *profile,
                           struct aws_credentials **out, struct error *error);
void aws_credentials_free(struct aws_credentials *credentials);
DEFINE_AUTO(aws_credentials, aws_credentials_free);

/* Lends the present keys until the unlock, and starts a reload if they are about to expire. */
const struct aws_keys *aws_credentials_lock(struct aws_credentials *credentials);
void aws_credentials_unlock(struct aws_credentials *credentials);

/* Starts a reload, unless there was one a moment ago. */
void aws_credentials_distrust(struct aws_credentials *credentials);
