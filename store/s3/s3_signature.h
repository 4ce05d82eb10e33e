/* AWS Signature Version 4, as S3 wants it. libcurl's own signs wrongly in most of its versions. */
#pragma once

#include <time.h>

#include "store/s3/aws_credentials.h"

#define S3_SIGNATURE_HEADERS 4

/* Host, date, session token and authorization. All zeros is ready for use. */
struct s3_signature {
	char *headers[S3_SIGNATURE_HEADERS];
};

/*
 * Replaces @signature with one for @request and all its headers. Its URL has a path, is encoded as
 * by http_escape(), and has its query sorted, with a '=' in each part. @payload_hash is the value
 * of its x-amz-content-sha256. False if memory is short.
 */
bool s3_signature_make(struct s3_signature *signature, const struct http_exchange *request,
                       const char *payload_hash, const struct aws_keys *keys, const char *region,
                       time_t now);
void s3_signature_release(struct s3_signature *signature);
