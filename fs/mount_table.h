/* What the kernel says of mount points, without asking a daemon that may be dead. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/error.h"

/* The folder's absolute path without links. */
int mount_table_resolve(const char *folder, char path[PATH_MAX], struct error *error);

/* The image of the topmost mount at this resolved path, to be freed. NULL if it is not ours. */
char *mount_table_image(const char *path);
bool mount_table_has(const char *path);

/* Lists the processes that keep it busy, as "python (123), bash (45)". Empty if none is found. */
void mount_table_users(const char *path, char *list, size_t capacity);
