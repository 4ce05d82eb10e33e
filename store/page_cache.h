/* What the kernel's page cache holds of one file. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct page_cache;

/* Borrows @fd. NULL if memory is short. */
struct page_cache *page_cache_create(int fd, uint64_t size);
void page_cache_destroy(struct page_cache *cache);

/* Whether a buffered read of the range is likely to spare the device. Never waits for I/O. */
bool page_cache_is_worth_trying(struct page_cache *cache, uint64_t offset, size_t length);

/*
 * A buffered read, which returns as pread() does. @resident_bytes tells how much of it the page
 * cache held. A range that it did not hold is not left in it.
 */
int64_t page_cache_read(struct page_cache *cache, void *buffer, size_t length, uint64_t offset,
                        size_t *resident_bytes);

/* Drops the pages that lie wholly in the range. */
void page_cache_drop(struct page_cache *cache, uint64_t offset, uint64_t length);

/* The same, and the pages at its edges follow once the rest of them has been released too. */
void page_cache_release(struct page_cache *cache, uint64_t offset, size_t length);
