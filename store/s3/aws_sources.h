/* The places that hand out temporary keys, each as a JSON document. These calls block. */
#pragma once

#include <stdatomic.h>

#include "store/http/http.h"
#include "store/s3/aws_profile.h"

/* Runs a shell command, with the profile's name as its $1. Setting @cancelled kills it. */
int aws_ask_process(const char *command, const struct aws_profile *profile, uint64_t timeout_ns,
                    const atomic_bool *cancelled, char **json, struct error *error);

struct aws_web_identity {
	const char *token_file, *role_arn, *session_name; /* "" if unset */
};

/* To be freed. NULL if memory is short. */
char *aws_sts_url(const struct aws_profile *profile);
int aws_ask_sts(struct http_client *client, const struct aws_profile *profile,
                struct aws_web_identity identity, char **json, struct error *error);

/* @address, if not NULL, stands in for the scheme and host of the service. */
int aws_ask_container(struct http_client *client, const char *address, char **json,
                      struct error *error);
int aws_ask_instance(struct http_client *client, const char *address, char **json,
                     struct error *error);
