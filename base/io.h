/* Whole reads and writes. Those that can fail return 0 or a negative errno. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A file that ends too early gives -ENODATA. */
int io_read_at(int fd, void *data, size_t length, uint64_t offset);
int io_write_at(int fd, const void *data, size_t length, uint64_t offset);

/* Has the kernel fetch a range into the page cache, without waiting for it. */
void io_read_ahead(int fd, uint64_t length, uint64_t offset);

/* Where a range begins on its disk. False, and no change, if the file system does not tell. */
bool io_find_on_disk(int fd, uint64_t length, uint64_t offset, uint64_t *position);

struct io_path {
	char text[32];
};

/* A path that leads to the open file itself, even if that is a link or has been deleted. */
struct io_path io_path(int fd);

/* A new descriptor of the same file, whatever has become of its name; or a negative errno. */
int io_reopen(int fd, int flags);
