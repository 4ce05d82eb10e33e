/* Text with one path a line, in any of the forms in which people write it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

/* Passes each line that is not blank to @visit, which returns 0 or, with @error set, an errno. */
int path_list_read(FILE *file, const char *name,
                   int (*visit)(void *context, const char *line, uint64_t number), void *context,
                   struct error *error);

/* Tries the paths that @line could mean, the literal one first. True once @try has taken one. */
bool path_list_try(const char *line, bool (*try)(void *context, const char *path), void *context);

const char *path_without_dots(const char *path);

/* What follows @folder in @path. NULL if it does not begin with it, or @folder is NULL. */
const char *path_below(const char *folder, const char *path);
