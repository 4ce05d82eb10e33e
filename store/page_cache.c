#include "store/page_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/macros.h"

/* The largest folio. The kernel drops a folio only when it is told to drop all of it. */
#define CHUNK_BYTES (2 * MIB)
/* Nobody asks for an image's superblock twice, so a chunk is done with a little early. */
#define CHUNK_SLACK_BYTES 4096
#define MAX_BLIND_SKIPS 256

struct page_cache {
	int fd;
	uint64_t size;
	size_t page_bytes;

	/* For mincore(). It cannot be touched, so it cannot fault. NULL when we are blind. */
	char *mapping;
	size_t mapping_bytes;

	/* When blind we find out by trying, and try ever more rarely while that fails. */
	atomic_int skips_left;
	atomic_int skips_after_miss;

	_Atomic uint32_t released_bytes[]; /* of each chunk */
};

/* To those who may not write a file, mincore() reports every page, even past its end. */
static void map_for_mincore(struct page_cache *cache)
{
	size_t bytes = ROUND_UP(cache->size, CHUNK_BYTES) + cache->page_bytes;
	char *mapping = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE, cache->fd, 0);
	unsigned char past_end;

	if (mapping == MAP_FAILED)
		return;
	if (mincore(mapping + bytes - cache->page_bytes, 1, &past_end) < 0 || past_end & 1) {
		munmap(mapping, bytes);
		return;
	}
	cache->mapping = mapping;
	cache->mapping_bytes = bytes;
}

struct page_cache *page_cache_create(int fd, uint64_t size)
{
	size_t chunk_count = size / CHUNK_BYTES + 1;
	struct page_cache *cache = calloc(1, sizeof(*cache) + chunk_count * sizeof(uint32_t));

	if (!cache)
		return NULL;
	cache->fd = fd;
	cache->size = size;
	cache->page_bytes = sysconf(_SC_PAGESIZE);
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	map_for_mincore(cache);
	return cache;
}

void page_cache_destroy(struct page_cache *cache)
{
	if (!cache)
		return;
	if (cache->mapping)
		munmap(cache->mapping, cache->mapping_bytes);
	free(cache);
}

static size_t count_resident_bytes(const struct page_cache *cache, uint64_t offset, size_t length)
{
	uint64_t page = offset / cache->page_bytes;
	uint64_t end_page = DIVIDE_UP(offset + length, cache->page_bytes);
	unsigned char resident[2048];
	size_t missing_bytes = 0;

	for (size_t count; page < end_page; page += count) {
		count = MIN(end_page - page, sizeof(resident));
		if (mincore(cache->mapping + page * cache->page_bytes, count * cache->page_bytes,
		            resident) < 0)
			return 0;
		for (size_t i = 0; i < count; i++)
			missing_bytes += resident[i] & 1 ? 0 : cache->page_bytes;
	}
	return length - MIN(length, missing_bytes);
}

bool page_cache_is_worth_trying(struct page_cache *cache, uint64_t offset, size_t length)
{
	/* Many small holes cost more than one direct read of the whole. */
	if (cache->mapping)
		return count_resident_bytes(cache, offset, length) > length / 2;
	if (cache->skips_left <= 0)
		return true;
	cache->skips_left--;
	return false;
}

/* Reads as far as the page cache reaches. */
static size_t read_blind(struct page_cache *cache, void *buffer, size_t length, uint64_t offset)
{
	struct iovec vector = {buffer, length};
	ssize_t count = preadv2(cache->fd, &vector, 1, offset, RWF_NOWAIT);
	int skips = count == (ssize_t)length ? 0 : 2 * cache->skips_after_miss + 1;

	cache->skips_left = cache->skips_after_miss = MIN(skips, MAX_BLIND_SKIPS);
	return MAX(count, 0);
}

int64_t page_cache_read(struct page_cache *cache, void *buffer, size_t length, uint64_t offset,
                        size_t *resident_bytes)
{
	ssize_t count = 0;
	size_t done = 0;

	length = MIN(length, cache->size - offset);
	if (cache->mapping)
		*resident_bytes = count_resident_bytes(cache, offset, length);
	else
		*resident_bytes = done = read_blind(cache, buffer, length, offset);
	if (done < length)
		count = pread(cache->fd, (char *)buffer + done, length - done, offset + done);
	if (count < 0)
		return -errno;
	if (*resident_bytes <= length / 2)
		page_cache_drop(cache, offset + done, length - done);
	return done + count;
}

void page_cache_drop(struct page_cache *cache, uint64_t offset, uint64_t length)
{
	if (length > 0)
		posix_fadvise(cache->fd, offset, length, POSIX_FADV_DONTNEED);
}

/* Returns whether that was the last of the chunk. */
static bool release_in_chunk(struct page_cache *cache, uint64_t chunk, uint64_t start, uint64_t end)
{
	uint64_t chunk_start = chunk * CHUNK_BYTES;
	uint64_t chunk_end = MIN(chunk_start + CHUNK_BYTES, cache->size);
	uint32_t bytes = MIN(end, chunk_end) - MAX(start, chunk_start);

	if ((cache->released_bytes[chunk] += bytes) + CHUNK_SLACK_BYTES < chunk_end - chunk_start)
		return false;
	cache->released_bytes[chunk] = 0;
	return true;
}

void page_cache_release(struct page_cache *cache, uint64_t offset, size_t length)
{
	uint64_t start = offset, end = offset + length;
	uint64_t first = start / CHUNK_BYTES, last = (end - 1) / CHUNK_BYTES;

	if (release_in_chunk(cache, first, offset, offset + length)) {
		start = first * CHUNK_BYTES;
		end = MAX(end, start + CHUNK_BYTES);
	}
	if (last != first && release_in_chunk(cache, last, offset, offset + length))
		end = (last + 1) * CHUNK_BYTES;
	page_cache_drop(cache, start, end - start);
}
