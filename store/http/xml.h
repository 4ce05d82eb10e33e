/* Our one use of Expat. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* @value is the text after the element's last child, if it has any. The root has the depth 0. */
typedef void xml_visitor(void *context, const char *name, int depth, const char *value);

/* Visits each element at its end. False if the document is malformed from some point on. */
bool xml_read(const char *text, size_t length, xml_visitor *visit, void *context);
