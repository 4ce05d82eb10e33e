#include "pack/lookup.h"

#include <errno.h>
#include <stdlib.h>

#include "base/endian.h"

#define FIRST_SLOT_COUNT 256

struct lookup_slot {
	uint8_t tag; /* 0 if free; else bits of the hash, which spare most visits to the item */
	le32 item;
};

static uint8_t tag_of(uint64_t hash)
{
	return hash >> 56 | 1;
}

bool lookup_next(const struct lookup *lookup, uint64_t hash, size_t *step, uint32_t *item)
{
	while (lookup->slots) {
		struct lookup_slot slot =
			lookup->slots[(hash + (*step)++) & (lookup->slot_count - 1)];

		*item = le32_get(slot.item);
		if (slot.tag == 0 || slot.tag == tag_of(hash))
			return slot.tag != 0;
	}
	return false;
}

static void place(struct lookup *lookup, uint32_t item, uint64_t hash)
{
	size_t mask = lookup->slot_count - 1, i = hash & mask;

	while (lookup->slots[i].tag)
		i = (i + 1) & mask;
	lookup->slots[i] = (struct lookup_slot){tag_of(hash), le32_of(item)};
	lookup->count++;
}

int lookup_add(struct lookup *lookup, uint32_t item,
               uint64_t (*hash_of)(const void *context, uint32_t item), const void *context)
{
	if (lookup->count >= lookup->slot_count / 5 * 4) {
		size_t slot_count = lookup->slots ? 2 * lookup->slot_count : FIRST_SLOT_COUNT;
		struct lookup grown = {calloc(slot_count, sizeof(*grown.slots)), slot_count, 0};

		if (!grown.slots)
			return -ENOMEM;
		for (size_t i = 0; lookup->slots && i < lookup->slot_count; i++) {
			uint32_t moved = le32_get(lookup->slots[i].item);

			if (lookup->slots[i].tag)
				place(&grown, moved, hash_of(context, moved));
		}
		free(lookup->slots);
		*lookup = grown;
	}
	place(lookup, item, hash_of(context, item));
	return 0;
}

void lookup_clear(struct lookup *lookup)
{
	free(lookup->slots);
	*lookup = (struct lookup){0};
}
