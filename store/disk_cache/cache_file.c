#include "store/disk_cache/cache_file.h"

#include <assert.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "store/disk_cache/direct_file.h"

#define PAUSE_NS (5 * NS_PER_S)

struct cache_file {
	struct cache_folder *folder;
	uint64_t seed, image_bytes, pages_offset;
	struct direct_file pages; /* which memory is not to hold a second time */
	pthread_rwlock_t
		room_lock; /* shared while pages are written into the room they were given */
	/* After a write has failed or found no room, none is tried for a while. */
	_Atomic uint64_t paused_until_ns;
	atomic_int pause_status;
	atomic_bool has_warned;
};

int cache_file_open(struct cache_folder *folder, const uint64_t identity[2], uint64_t image_bytes,
                    struct cache_file **out)
{
	AUTO_FREE struct cache_file *file = calloc(1, sizeof(*file));
	char name[64];

	if (!file)
		return -ENOMEM;
	snprintf(name, sizeof(name), CACHE_NAME_FORMAT, identity[1], identity[0], image_bytes);

	int fd = cache_folder_use(folder, name, true);

	if (fd < 0)
		return fd;
	file->pages = direct_file_of(fd);
	file->room_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
	file->folder = folder;
	file->seed = identity[0];
	file->image_bytes = image_bytes;
	file->pages_offset = cache_pages_offset(image_bytes);
	*out = TAKE(file);
	return 0;
}

void cache_file_close(struct cache_file *file)
{
	if (!file)
		return;
	futimens(file->pages.fd, NULL);
	direct_file_close(&file->pages);
	free(file);
}

/* To be freed. NULL if memory is short. What cannot be read is not held. */
static le64 *read_checksums(const struct cache_file *file, struct page_span span)
{
	size_t count = span.end - span.first;
	le64 *checksums = calloc(count, sizeof(*checksums));

	if (checksums)
		io_read_at(file->pages.fd, checksums, count * sizeof(*checksums),
		           span.first * sizeof(*checksums));
	return checksums;
}

static uint64_t checksum_page(const struct cache_file *file, uint64_t number, const uint8_t *page)
{
	return XXH3_64bits_withSeed(page, CACHE_PAGE_BYTES, file->seed + number) | 1;
}

static int write_checksums(const struct cache_file *file, struct page_span span,
                           const uint8_t *pages)
{
	size_t count = span.end - span.first;
	AUTO_FREE le64 *checksums = calloc(count, sizeof(*checksums));

	if (!checksums)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		checksums[i] =
			le64_of(checksum_page(file, span.first + i, pages + i * CACHE_PAGE_BYTES));
	return io_write_at(file->pages.fd, checksums, count * sizeof(*checksums),
	                   span.first * sizeof(*checksums));
}

struct page_span cache_file_gaps(struct cache_file *file, struct page_span span)
{
	AUTO_FREE le64 *checksums = read_checksums(file, span);
	struct page_span gaps = {span.end, span.end};

	for (uint64_t page = span.first; page < span.end; page++)
		if (!checksums || le64_get(checksums[page - span.first]) == 0)
			gaps = (struct page_span){MIN(gaps.first, page), page + 1};
	return gaps;
}

static uint64_t offset_of(const struct cache_file *file, uint64_t page)
{
	assert(page <= DIVIDE_UP(file->image_bytes, CACHE_PAGE_BYTES));
	return file->pages_offset + page * CACHE_PAGE_BYTES;
}

bool cache_file_read(struct cache_file *file, struct page_span span, uint8_t *pages)
{
	AUTO_FREE le64 *checksums = read_checksums(file, span);

	if (!checksums || direct_file_read(&file->pages, pages, page_span_bytes(span),
	                                   offset_of(file, span.first)) < 0)
		return false;
	for (uint64_t i = 0; i < span.end - span.first; i++)
		if (le64_get(checksums[i]) !=
		    checksum_page(file, span.first + i, pages + i * CACHE_PAGE_BYTES))
			return false;
	return true;
}

static bool was_deleted(const struct cache_file *file)
{
	struct stat status;

	return fstat(file->pages.fd, &status) == 0 && status.st_nlink == 0;
}

/* Allocates as much of the span as the bound allows, and cuts it to that. */
static int reserve(struct cache_file *file, struct page_span *span)
{
	/* The folder's accounts do not see such a file, so nothing would bound it. */
	if (was_deleted(file))
		return -ENOENT;

	/* Its checksums may begin and end in blocks of their own. */
	uint64_t checksum_bytes = (span->end - span->first) * CACHE_CHECKSUM_BYTES;
	int64_t extra_bytes = checksum_bytes + 2 * CACHE_PAGE_BYTES;
	int64_t room = cache_folder_lock_room(file->folder, page_span_bytes(*span) + extra_bytes);
	int status = 0;

	if (room < 0)
		return room;
	span->end = span->first + MAX(room - extra_bytes, 0) / CACHE_PAGE_BYTES;
	if (span->end > span->first &&
	    (fallocate(file->pages.fd, 0, offset_of(file, span->first), page_span_bytes(*span)) <
	             0 ||
	     fallocate(file->pages.fd, 0, span->first * CACHE_CHECKSUM_BYTES, checksum_bytes) < 0))
		status = errno == EOPNOTSUPP ? 0 : -errno;
	cache_folder_unlock(file->folder);
	return status;
}

static bool is_paused(struct cache_file *file)
{
	return clock_now_ns() < file->paused_until_ns;
}

/* Returns 1 if there was no room for all, or writing is paused. */
static int write_what_fits(struct cache_file *file, struct page_span span, const uint8_t *pages)
{
	/* Pages that are held, but were found bad, have their room already. */
	struct page_span gaps = cache_file_gaps(file, span), granted = gaps;
	int status = 0;

	if (gaps.first < gaps.end && is_paused(file))
		granted.end = granted.first;
	else if (gaps.first < gaps.end)
		status = reserve(file, &granted);
	assert(granted.first == gaps.first && granted.end <= gaps.end);
	if (granted.end < gaps.end)
		span.end = granted.end;
	if (status == 0 && span.first < span.end)
		status = direct_file_write(&file->pages, pages, page_span_bytes(span),
		                           offset_of(file, span.first));
	if (status == 0 && span.first < span.end)
		status = write_checksums(file, span, pages);
	return status < 0 ? status : granted.end < gaps.end;
}

int cache_file_write(struct cache_file *file, struct page_span span, uint8_t *pages)
{
	uint64_t image_left = file->image_bytes - span.first * CACHE_PAGE_BYTES;

	if (image_left < page_span_bytes(span))
		memset(pages + image_left, 0, page_span_bytes(span) - image_left);
	pthread_rwlock_rdlock(&file->room_lock);
	int status = write_what_fits(file, span, pages);

	pthread_rwlock_unlock(&file->room_lock);
	if (status < 0 && !atomic_exchange(&file->has_warned, true))
		log_warning("cannot add to the disk cache: %s", strerror(-status));
	if (status != 0 && !is_paused(file)) {
		file->pause_status =
			status > 0 || status == -EDQUOT || status == -EFBIG ? -ENOSPC : status;
		file->paused_until_ns = clock_now_ns() + PAUSE_NS;
	}
	return status ? file->pause_status : 0;
}

uint64_t cache_file_held_bytes(struct cache_file *file)
{
	struct stat status;

	return fstat(file->pages.fd, &status) < 0
	               ? 0
	               : MIN((uint64_t)status.st_blocks * 512, file->image_bytes);
}

/* A flock that cannot be made exclusive is lost. Under the folder's lock nobody sees that. */
static int empty_unless_shared(struct cache_file *file)
{
	int status = cache_folder_lock_room(file->folder, 0);

	if (status < 0)
		return status;
	if (flock(file->pages.fd, LOCK_EX | LOCK_NB) == 0 && ftruncate(file->pages.fd, 0) < 0)
		status = -errno;
	flock(file->pages.fd, LOCK_SH);
	cache_folder_unlock(file->folder);
	return status;
}

int64_t cache_file_give_way(struct cache_file *file, struct scratch_file **out)
{
	int64_t bytes = scratch_file_open(file->folder, out);

	pthread_rwlock_wrlock(&file->room_lock);
	if (bytes == 0)
		bytes = empty_unless_shared(file);
	if (bytes == 0)
		bytes = scratch_file_take_room(*out);
	pthread_rwlock_unlock(&file->room_lock);
	if (bytes < 0)
		scratch_file_close(TAKE(*out));
	return bytes;
}

/* Such a lock belongs to an open file, so one of its own keeps this mount's threads apart too. */
int cache_file_lease(struct cache_file *file, uint64_t offset, uint64_t length)
{
	struct flock range = {.l_type = F_WRLCK, .l_start = offset, .l_len = length};
	AUTO_CLOSE int fd = io_reopen(file->pages.fd, O_RDWR);

	return fd >= 0 && fcntl(fd, F_OFD_SETLK, &range) < 0 ? -errno : take_descriptor(&fd);
}
