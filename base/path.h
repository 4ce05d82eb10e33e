#pragma once

#include "base/error.h"

/*
 * Makes a path from a setting absolute. It may start with ~/; a relative one starts at @folder, or
 * with a NULL @folder at the working one. -EINVAL if it starts with a variable or ~USER.
 */
int path_resolve(const char *path, const char *folder, char **absolute, struct error *error);
