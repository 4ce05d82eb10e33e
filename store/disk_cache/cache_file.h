/*
 * The pages of one image in the disk cache. Any thread may call, and every call may block.
 *
 * Other mounts write the same file, and any of them may die. So nothing about it is kept in memory:
 *   - a page is served only if it matches its checksum, which depends on the image and its place;
 *   - a page's room is allocated under the folder's lock, within the bound, before it is written;
 *   - no page is removed while another mount has the file open.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "store/disk_cache/cache_folder.h"
#include "store/disk_cache/cache_format.h"
#include "store/disk_cache/scratch_file.h"

struct cache_file;

/* The pages from @first up to, but not including, @end. */
struct page_span {
	uint64_t first, end;
};

static inline struct page_span page_span_of(uint64_t offset, uint64_t length)
{
	return (struct page_span){offset / CACHE_PAGE_BYTES,
	                          DIVIDE_UP(offset + length, CACHE_PAGE_BYTES)};
}

static inline uint64_t page_span_bytes(struct page_span span)
{
	return (span.end - span.first) * CACHE_PAGE_BYTES;
}

/* Borrows @folder. Returns 0 or a negative errno. */
int cache_file_open(struct cache_folder *folder, const uint64_t identity[2], uint64_t image_bytes,
                    struct cache_file **out);
void cache_file_close(struct cache_file *file);

/* From the first page in @span that is not held to the last. Empty, at its end, if all are. */
struct page_span cache_file_gaps(struct cache_file *file, struct page_span span);

/* False unless every page is there and passes its checksum. @pages is aligned to a page. */
bool cache_file_read(struct cache_file *file, struct page_span span, uint8_t *pages);

/*
 * Keeps as many of the pages as it can, and gives a negative errno unless that is all: -ENOSPC at
 * the bound too. It pads the image's last page in place.
 */
int cache_file_write(struct cache_file *file, struct page_span span, uint8_t *pages);

uint64_t cache_file_held_bytes(struct cache_file *file);

/* Gives a scratch file and its size. Unless another mount is using this file, it makes way. */
int64_t cache_file_give_way(struct cache_file *file, struct scratch_file **out);

/*
 * Tells all who use the file that these bytes are being fetched, until the descriptor that it
 * returns is closed. Gives -EAGAIN if some of them are being fetched already, or another errno.
 */
int cache_file_lease(struct cache_file *file, uint64_t offset, uint64_t length);
