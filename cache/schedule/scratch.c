#include "cache/schedule/scratch.h"

#include <assert.h>
#include <stdlib.h>

#include "base/macros.h"

static uint32_t pages_for(uint32_t bytes)
{
	return DIVIDE_UP(bytes, SCRATCH_PAGE_BYTES);
}

void scratch_destroy(struct scratch *scratch)
{
	for (size_t pages = 0; pages <= MAX_SLOT_PAGES; pages++)
		free(scratch->free_slots[pages].items);
}

void scratch_set_capacity(struct scratch *scratch, uint64_t bytes)
{
	scratch->capacity_pages = MIN(bytes / SCRATCH_PAGE_BYTES, UINT32_MAX - MAX_SLOT_PAGES);
}

uint64_t scratch_capacity_bytes(const struct scratch *scratch)
{
	return scratch->capacity_pages *
	       ((scratch->data_bytes + SCRATCH_PAGE_BYTES) / (scratch->used_pages + 1));
}

bool scratch_has_room(const struct scratch *scratch, uint32_t bytes, uint64_t total_bytes)
{
	uint32_t pages = pages_for(bytes);

	return pages <= MAX_SLOT_PAGES &&
	       scratch->used_pages + DIVIDE_UP(total_bytes, SCRATCH_PAGE_BYTES) <=
	               scratch->capacity_pages &&
	       (scratch->free_slots[pages].count ||
	        scratch->divided_pages + pages <= scratch->capacity_pages);
}

uint32_t scratch_take(struct scratch *scratch, uint32_t bytes)
{
	uint32_t pages = pages_for(bytes);

	assert(scratch_has_room(scratch, bytes, bytes));
	scratch->used_pages += pages;
	scratch->data_bytes += bytes;
	scratch->written_bytes += (uint64_t)pages * SCRATCH_PAGE_BYTES;
	if (scratch->free_slots[pages].count)
		return scratch->free_slots[pages].items[--scratch->free_slots[pages].count];
	scratch->divided_pages += pages;
	return scratch->divided_pages - pages;
}

/* A slot that cannot be noted for lack of memory is lost until the file is empty. */
void scratch_give_back(struct scratch *scratch, uint32_t page, uint32_t bytes)
{
	uint32_t pages = pages_for(bytes);

	assert(scratch->used_pages >= pages && page + pages <= scratch->divided_pages);
	scratch->used_pages -= pages;
	scratch->data_bytes -= bytes;
	array_push(&scratch->free_slots[pages], page);
	if (scratch->used_pages)
		return;
	scratch->divided_pages = 0;
	for (pages = 0; pages <= MAX_SLOT_PAGES; pages++)
		scratch->free_slots[pages].count = 0;
}
