/* File names are opaque bytes. These keep them harmless on a terminal, in a log and in JSON. */
#pragma once

#include <stdio.h>

#include "base/macros.h"

/* Writes printable UTF-8 as it is, and every other byte as \xNN. */
void text_print(FILE *stream, const char *text);

/* Writes a quoted JSON string. A byte that is not UTF-8 becomes \udcNN, as os.fsdecode has it. */
void text_print_json(FILE *stream, const char *text);

/* asprintf() that returns its text, or NULL if memory is short. */
char *text_format(const char *format, ...) PRINTF_LIKE(1, 2);
