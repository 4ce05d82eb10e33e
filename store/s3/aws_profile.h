/* One profile of the AWS tools' files, as they stood when it was loaded. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

struct aws_profile;

/* The sections that make up a profile. Where several have a key, the first wins. */
enum aws_section {
	AWS_CREDENTIALS, /* [NAME] in ~/.aws/credentials */
	AWS_SERVICES,    /* the [services ...] that the next one names */
	AWS_CONFIG,      /* [profile NAME] in ~/.aws/config */
	AWS_SYSTEM_BOTO, /* [Credentials] in /etc/boto.cfg, which gives only keys */
	AWS_USER_BOTO,   /* the same in ~/.boto */
	AWS_SECTION_COUNT
};

/* With a NULL @name, AWS_PROFILE chooses. Only the default profile may be missing. */
int aws_profile_load(const char *name, struct aws_profile **out, struct error *error);

/* The same profile from the same files, wherever the working folder is by now. */
int aws_profile_reload(const struct aws_profile *profile, struct aws_profile **out,
                       struct error *error);

void aws_profile_free(struct aws_profile *profile);
DEFINE_AUTO(aws_profile, aws_profile_free);

const char *aws_profile_name(const struct aws_profile *profile);

/* Where relative paths start: the working folder at the first load, or NULL. */
const char *aws_profile_folder(const struct aws_profile *profile);

/* NULL if unset or empty. A nested key is written "s3.addressing_style". */
const char *aws_profile_get(const struct aws_profile *profile, const char *key);

/* From that section alone. NULL if unset; it may be empty. */
const char *aws_profile_get_in(const struct aws_profile *profile, enum aws_section section,
                               const char *key);

/* NULL if unset or empty. */
const char *aws_environment(const char *variable);

/* The first that is not NULL. */
#define FIRST_OF(...) \
	aws_first_of((const char *[]){__VA_ARGS__}, ARRAY_SIZE(((const char *[]){__VA_ARGS__})))
const char *aws_first_of(const char *const *choices, size_t count);
