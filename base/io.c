#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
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

bool io_find_on_disk(int fd, uint64_t length, uint64_t offset, uint64_t *position)
{
	union {
		struct fiemap map;
		uint8_t room[sizeof(struct fiemap) + sizeof(struct fiemap_extent)];
	} request = {.room = {0}};
	const struct fiemap_extent *extent = request.map.fm_extents;

	request.map.fm_start = offset;
	request.map.fm_length = length;
	request.map.fm_extent_count = 1;
	if (ioctl(fd, FS_IOC_FIEMAP, &request) < 0)
		return false;
	*position = extent->fe_physical + (offset - MIN(extent->fe_logical, offset));
	return true;
}

struct io_path io_path(int fd)
{
	struct io_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
	return path;
}

int io_reopen(int fd, int flags)
{
	fd = open(io_path(fd).text, flags | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}
