/* What a reply says. Any server may speak S3's XML: a presigned URL is a web address too. */
#pragma once

#include "store/http/http.h"

/* Copies the text of the first such element. False if there is none, or it had to be cut. */
bool reply_find(const char *xml, const char *element, char *text, size_t capacity);

/* Whether the reply is an error whose code matches the fnmatch() @pattern. */
bool reply_has_code(const struct http_reply *reply, const char *pattern);

/* Says what went wrong with an exchange, in our words and the server's. Yields a negative errno. */
int reply_explain(const struct http_reply *reply, struct error *error);
