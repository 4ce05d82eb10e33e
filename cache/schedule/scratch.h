/*
 * The room in the scratch file, which holds the laps' blocks beside memory.
 *
 * A block takes a slot of whole pages, and a slot keeps its size for as long as any is in use.
 * Under a shuffle the mix of sizes is steady, so a slot that comes free is soon taken again.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/array.h"
#include "image/footer.h"
#include "store/request.h"

#define SCRATCH_PAGE_BYTES STORE_ALIGNMENT
#define MAX_SLOT_PAGES 256

/* All zeros has no room. */
struct scratch {
	uint32_t capacity_pages;
	uint32_t divided_pages; /* into slots */
	uint32_t used_pages;
	uint64_t data_bytes;
	uint64_t written_bytes;                         /* since mounting */
	ARRAY(uint32_t) free_slots[MAX_SLOT_PAGES + 1]; /* their first pages, by size */
};

/* Each block takes whole pages, which for small ones would multiply the writes. */
static inline bool scratch_suits(const struct index_summary *image)
{
	return image->data_end >= image->block_count * 2 * SCRATCH_PAGE_BYTES;
}

void scratch_destroy(struct scratch *scratch);
void scratch_set_capacity(struct scratch *scratch, uint64_t bytes);

/* How much it would hold of blocks like those that it has. */
uint64_t scratch_capacity_bytes(const struct scratch *scratch);

/* Whether it has a slot for a block of @bytes, and @total_bytes free in all. */
bool scratch_has_room(const struct scratch *scratch, uint32_t bytes, uint64_t total_bytes);

/* There must be room. Returns the slot's first page. */
uint32_t scratch_take(struct scratch *scratch, uint32_t bytes);
void scratch_give_back(struct scratch *scratch, uint32_t page, uint32_t bytes);
