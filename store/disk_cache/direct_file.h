/* Reads and writes of whole pages that leave nothing in the page cache. Any thread may call. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct direct_file {
	int fd;
	int direct_fd; /* negative where the file system has no direct I/O */
};

/* Takes over @fd. */
struct direct_file direct_file_of(int fd);
void direct_file_close(struct direct_file *file);

/* The data, length and offset are aligned to a page. These give 0 or a negative errno. */
int direct_file_read(const struct direct_file *file, void *data, size_t length, uint64_t offset);
int direct_file_write(const struct direct_file *file, const void *data, size_t length,
                      uint64_t offset);
