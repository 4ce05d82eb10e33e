/*
 * One mount's private file in the disk cache, which takes all the room that there is. It has no
 * format: what lies where is known only to that mount. Any thread may call, and every call may
 * block.
 */
#pragma once

#include <stdint.h>

#include "store/disk_cache/cache_folder.h"

struct scratch_file;

/* Borrows @folder. Sets @out as soon as there is a file to close, also if it then fails. */
int scratch_file_open(struct cache_folder *folder, struct scratch_file **out);

/* Returns its size, or a negative errno: -ENOSPC if there is next to no room. */
int64_t scratch_file_take_room(struct scratch_file *file);

/* Removes it. */
void scratch_file_close(struct scratch_file *file);

/* Writes whole pages at @offset, which begins one. These give 0 or a negative errno. */
int scratch_file_write(struct scratch_file *file, uint64_t offset, const uint8_t *data,
                       uint32_t length, uint32_t *checksum);

/* @pages is aligned, and has room for whole pages. Gives -EBADMSG unless the checksum matches. */
int scratch_file_read(struct scratch_file *file, uint64_t offset, uint8_t *pages, uint32_t length,
                      uint32_t checksum);
