/* AWS Signature Version 4, as S3 wants it. libcurl's own signs wrongly in most of its versions. */
#pragma once

#include <time.h>

#include "store/http/http.h"

/* All NULL is anonymous. */
struct aws_keys {
	const char *access_key, *secret_key, *token;
};

/*
 * Adds the headers that sign @request and all that it has. Its URL has a path, is encoded as by
 * http_escape(), and has its query sorted, with a '=' in each part. False if memory is short.
 */
bool s3_sign(struct http_request *request, const char *payload_hash, const struct aws_keys *keys,
             const char *region, time_t now);
