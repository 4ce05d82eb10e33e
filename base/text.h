/* Strings and text files. File names are opaque bytes, so they are printed with escapes. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf" /* on any line, where files were joined */

bool text_is_utf8(const char *text);

/* Writes printable UTF-8 as it is, and every other byte as \xNN. */
void text_print(FILE *stream, const char *text);

/* Writes a quoted JSON string. A byte that is not UTF-8 becomes \udcNN, as os.fsdecode has it. */
void text_print_json(FILE *stream, const char *text);

/* asprintf() that returns its text, or NULL if memory is short. */
char *text_format(const char *format, ...) PRINTF_LIKE(1, 2);

/* What comes before the next NUL byte, to be freed. NULL at the stream's end. */
char *text_read_string(FILE *stream);

/* All of a small file or pipe, to be freed. Refuses one that has a NUL byte or is over 4 MiB. */
int text_read_file(const char *path, char **text, struct error *error);
