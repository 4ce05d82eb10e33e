/* The places that hand out temporary keys, each as a JSON document. These calls block. */
#pragma once

#include <stdatomic.h>

#include "store/http/http.h"

/* Runs a credential_process in @folder. It is killed at @deadline_ns, or once @cancelled. */
int aws_ask_process(const char *command, const char *folder, uint64_t deadline_ns,
                    const atomic_bool *cancelled, char **json, struct error *error);

/* @address, if not NULL, stands in for the scheme and host of the service. */
int aws_ask_container(struct http_client *client, const char *address, char **json,
                      struct error *error);
int aws_ask_instance(struct http_client *client, const char *address, char **json,
                     struct error *error);
