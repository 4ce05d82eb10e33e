/* The byte stream of an index, from a cache of its checked pages. Any thread may call. */
#pragma once

#include "image/footer.h"

struct pages;
struct store;

/* NULL if memory runs out. */
struct pages *pages_new(struct store *store, const struct footer *footer);
void pages_free(struct pages *pages);

/*
 * The range must lie inside the stream. A failure is logged here. It is -EIO for damage, and the
 * store's own error if that is out of reach.
 */
int pages_read(struct pages *pages, uint64_t offset, size_t length, void *data);

int pages_preload(struct pages *pages);
void pages_set_limit(struct pages *pages, uint64_t limit_bytes);
uint64_t pages_memory_bytes(struct pages *pages);
