#include "store/disk_cache/direct_file.h"

#include <errno.h>
#include <fcntl.h>

#include "base/cleanup.h"
#include "base/io.h"

struct direct_file direct_file_of(int fd)
{
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	return (struct direct_file){fd, io_reopen(fd, O_RDWR | O_DIRECT)};
}

void direct_file_close(struct direct_file *file)
{
	cleanup_descriptor(&file->direct_fd);
	cleanup_descriptor(&file->fd);
}

int direct_file_read(const struct direct_file *file, void *data, size_t length, uint64_t offset)
{
	int status = io_read_at(file->direct_fd, data, length, offset);

	if (status != -EBADF && status != -EINVAL)
		return status;
	status = io_read_at(file->fd, data, length, offset);
	posix_fadvise(file->fd, offset, length, POSIX_FADV_DONTNEED);
	return status;
}

int direct_file_write(const struct direct_file *file, const void *data, size_t length,
                      uint64_t offset)
{
	int status = io_write_at(file->direct_fd, data, length, offset);

	if (status != -EBADF && status != -EINVAL)
		return status;
	status = io_write_at(file->fd, data, length, offset);
	sync_file_range(file->fd, offset, length,
	                SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
	posix_fadvise(file->fd, offset, length, POSIX_FADV_DONTNEED);
	return status;
}
