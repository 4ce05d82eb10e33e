/* One profile of ~/.aws/config and ~/.aws/credentials, as the files stood when it was loaded. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

struct aws_profile;

/* With a NULL @name, AWS_PROFILE chooses. Only the default profile may be missing. */
int aws_profile_load(const char *name, struct aws_profile **out, struct error *error);

/* The same profile from the same files, wherever the working folder is by now. */
int aws_profile_reload(const struct aws_profile *profile, struct aws_profile **out,
                       struct error *error);

void aws_profile_free(struct aws_profile *profile);
DEFINE_AUTO(aws_profile, aws_profile_free);

const char *aws_profile_name(const struct aws_profile *profile);

/* NULL if unset or empty. A nested key is written "s3.addressing_style". */
const char *aws_profile_get(const struct aws_profile *profile, const char *key);

/* NULL if unset or empty. */
const char *aws_environment(const char *variable);

/* The first that is not NULL. */
#define FIRST_OF(...) \
	aws_first_of((const char *[]){__VA_ARGS__}, ARRAY_SIZE(((const char *[]){__VA_ARGS__})))
const char *aws_first_of(const char *const *choices, size_t count);
