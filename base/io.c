#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/macros.h"

/* The kernel cuts a piece of advice down to its readahead window, which is at least this. */
#define ADVICE_BYTES (128 * KIB)

int io_read_at(int fd, void *data, size_t length, uint64_t offset)
{
	for (size_t done = 0; done < length;) {
		ssize_t count = TEMP_FAILURE_RETRY(
			pread(fd, (char *)data + done, length - done, offset + done));

		if (count <= 0)
			return count < 0 ? -errno : -ENODATA;
		done += count;
	}
	return 0;
}

int io_write_at(int fd, const void *data, size_t length, uint64_t offset)
{
	for (size_t done = 0; done < length;) {
		ssize_t count = TEMP_FAILURE_RETRY(
			pwrite(fd, (const char *)data + done, length - done, offset + done));

		if (count < 0)
			return -errno;
		done += count;
	}
	return 0;
}

void io_read_ahead(int fd, uint64_t length, uint64_t offset)
{
	for (uint64_t done = 0; done < length; done += ADVICE_BYTES)
		posix_fadvise(fd, offset + done, MIN(length - done, ADVICE_BYTES),
		              POSIX_FADV_WILLNEED);
}

int io_reopen(int fd, int flags)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	fd = open(path, flags | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}
