/* The disk cache's folder, whose files share one bound with those of other mounts. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct cache_folder;

/* Creates what is missing of @path. A @limit_bytes of 0 is half of the room that there is. */
int cache_folder_open(const char *path, uint64_t limit_bytes, struct cache_folder **out,
                      struct error *error);
void cache_folder_close(struct cache_folder *folder);

/* Opens a file, which nobody evicts until it is closed. Returns it, or an errno. */
int cache_folder_use(struct cache_folder *folder, const char *name, bool may_create);

/* Uses a new file that is of no use to others, once there is room for @bytes. Gives its @name. */
int cache_folder_draft(struct cache_folder *folder, uint64_t bytes, char name[NAME_MAX + 1]);
void cache_folder_rename(struct cache_folder *folder, const char *name, const char *new_name);
void cache_folder_remove(struct cache_folder *folder, const char *name);

/* The bound on all its files together. */
uint64_t cache_folder_limit(const struct cache_folder *folder);

/*
 * Takes the folder's lock, and evicts from files that are not in use until @wanted_bytes more fit.
 * Returns how many of them do: the caller allocates those, and then unlocks. On an error, which is
 * negative, the lock is not held. Any thread may call.
 */
int64_t cache_folder_lock_room(struct cache_folder *folder, uint64_t wanted_bytes);
void cache_folder_unlock(struct cache_folder *folder);
