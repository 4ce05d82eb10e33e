/* What the XML in S3's replies says. */
#pragma once

#include "store/http/http.h"

/* Copies the text of the first such element. False, and "", if there is none or it is too long. */
bool s3_reply_find(const struct http_reply *reply, const char *element, char *text,
                   size_t capacity);

/* Whether the reply is an error whose code matches the fnmatch() @pattern. */
bool s3_reply_has_code(const struct http_reply *reply, const char *pattern);

/*
 * Says what went wrong with any exchange, and yields a negative errno. The server's own words are
 * left out, because they may quote the request's secrets.
 */
int s3_reply_explain(const struct http_reply *reply, struct error *error);
