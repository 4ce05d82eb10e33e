/* The places that hand out temporary keys, each as a JSON document. These calls block. */
#pragma once

#include "store/http/remote.h"
#include "store/s3/aws_profile.h"

struct aws_sources {
	struct remote remote; /* for every service */
	const struct aws_profile *profile;
	atomic_int cancelled; /* the owner sets it, to cut these calls short */
};

/* Borrows @profile. remote_close() releases @out, whatever the outcome. */
int aws_sources_open(const struct store_options *options, const struct aws_profile *profile,
                     struct aws_sources **out, struct error *error);

/* Runs a shell command, with the profile's name as its $1. */
int aws_ask_process(struct aws_sources *sources, const char *command, char **json,
                    struct error *error);

struct aws_web_identity {
	const char *token_file, *role_arn, *session_name; /* "" if unset */
};

int aws_ask_sts(struct aws_sources *sources, struct aws_web_identity identity, char **json,
                struct error *error);

/* @address, if not NULL, stands in for the scheme and host of the service. */
int aws_ask_container(struct aws_sources *sources, const char *address, char **json,
                      struct error *error);
int aws_ask_instance(struct aws_sources *sources, const char *address, char **json,
                     struct error *error);
