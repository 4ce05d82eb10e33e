#include "store/disk_cache/scratch_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "store/disk_cache/cache_format.h"
#include "store/disk_cache/direct_file.h"

#define LEAST_BYTES MIB

struct scratch_file {
	struct cache_folder *folder;
	struct direct_file pages;
	char name[NAME_MAX + 1];
};

int scratch_file_open(struct cache_folder *folder, struct scratch_file **out)
{
	AUTO_FREE struct scratch_file *file = malloc(sizeof(*file));
	int fd = file ? cache_folder_draft(folder, 0, file->name) : -ENOMEM;

	if (fd < 0)
		return fd;
	file->folder = folder;
	file->pages = direct_file_of(fd);
	*out = TAKE(file);

	/* Without that, the folder's accounts would not see its room. */
	return fallocate(fd, 0, 0, CACHE_PAGE_BYTES) < 0 && errno != ENOSPC ? -errno : 0;
}

/* The bound may be above what the disk has. A little is left for the file's extent tree. */
int64_t scratch_file_take_room(struct scratch_file *file)
{
	int64_t bytes = cache_folder_lock_room(file->folder, cache_folder_limit(file->folder));
	struct statvfs disk;

	if (bytes < 0)
		return bytes;
	if (fstatvfs(file->pages.fd, &disk) == 0)
		bytes = MIN((uint64_t)bytes, (uint64_t)disk.f_bavail * disk.f_frsize / 16 * 15);
	bytes = ROUND_DOWN(bytes - bytes / 4096, CACHE_PAGE_BYTES);
	if (bytes < (int64_t)LEAST_BYTES)
		bytes = -ENOSPC;
	else if (fallocate(file->pages.fd, 0, 0, bytes) < 0)
		bytes = -errno;
	cache_folder_unlock(file->folder);
	return bytes;
}

void scratch_file_close(struct scratch_file *file)
{
	if (!file)
		return;
	cache_folder_remove(file->folder, file->name);
	direct_file_close(&file->pages);
	free(file);
}

int scratch_file_write(struct scratch_file *file, uint64_t offset, const uint8_t *data,
                       uint32_t length, uint32_t *checksum)
{
	size_t page_bytes = ROUND_UP((size_t)length, CACHE_PAGE_BYTES);
	AUTO_FREE uint8_t *pages = aligned_alloc(CACHE_PAGE_BYTES, page_bytes);

	if (!pages)
		return -ENOMEM;
	memcpy(pages, data, length);
	memset(pages + length, 0, page_bytes - length);
	*checksum = XXH3_64bits(pages, length);
	return direct_file_write(&file->pages, pages, page_bytes, offset);
}

int scratch_file_read(struct scratch_file *file, uint64_t offset, uint8_t *pages, uint32_t length,
                      uint32_t checksum)
{
	int status = direct_file_read(&file->pages, pages,
	                              ROUND_UP((size_t)length, CACHE_PAGE_BYTES), offset);

	return status == 0 && (uint32_t)XXH3_64bits(pages, length) != checksum ? -EBADMSG : status;
}
