/* The keys that sign requests, found as the AWS tools find them and reloaded as they expire. */
#pragma once

#include "store/http/http.h"
#include "store/s3/aws_profile.h"
#include "store/store.h"

/* All NULL is anonymous. */
struct aws_keys {
	char *access_key, *secret_key, *token;
};

struct aws_credentials;

/* Blocks until it has the first keys. Borrows @profile and @client. */
int aws_credentials_create(const struct s3_options *options, const struct aws_profile *profile,
                           struct http_client *client, uint64_t patience_ns,
                           struct aws_credentials **out, struct error *error);
void aws_credentials_free(struct aws_credentials *credentials);
DEFINE_AUTO(aws_credentials, aws_credentials_free);

/* Any thread may call the following. None blocks but aws_credentials_reload(). */

/* Replaces @keys with a copy of the present ones. Returns 0 or -ENOMEM. */
int aws_credentials_get(struct aws_credentials *credentials, struct aws_keys *keys);
void aws_keys_release(struct aws_keys *keys);

/* Makes a reload due, unless @keys have been replaced already or were loaded a moment ago. */
void aws_credentials_distrust(struct aws_credentials *credentials, const struct aws_keys *keys);
bool aws_credentials_are_due(struct aws_credentials *credentials);

/* One thread at a time. If it fails it warns, and the old keys stay. */
void aws_credentials_reload(struct aws_credentials *credentials);

/* Cuts a reload short. */
void aws_credentials_cancel(struct aws_credentials *credentials);
