#include "base/io.h"

#include <errno.h>
#include <unistd.h>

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
