/* What the XML in S3's replies says. */
#pragma once

#include "store/http/http.h"

/* Copies the text of the first such element. False if there is none, or it had to be cut. */
bool s3_reply_find(const struct http_reply *reply, const char *element, char *text,
                   size_t capacity);

/* Whether the reply is an error whose code matches the fnmatch() @pattern. */
bool s3_reply_has_code(const struct http_reply *reply, const char *pattern);

/* Says what went wrong with any exchange, in our words and the server's. Yields a negative errno.
 */
int s3_reply_explain(const struct http_reply *reply, struct error *error);
