/* Reads an INI file as people save it: with CRLF, a BOM, indentation, quotes or long lines. */
#pragma once

#include "base/error.h"

typedef int settings_file_handler(void *context, const char *key, const char *value,
                                  struct error *error);

/* Stops at the first failure, whose message then starts with the file and the line. */
int settings_file_read(const char *path, settings_file_handler *handler, void *context,
                       struct error *error);
