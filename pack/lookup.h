/*
 * A hash table of the numbers of items that the caller keeps elsewhere. It costs about 8 bytes an
 * item, where a map costs 24, and there are tens of millions. All zeros is an empty table.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct lookup {
	struct lookup_slot *slots;
	size_t slot_count;
	size_t count;
};

/* Gives the next item that may have @hash, or false. *@step is 0 at the first call. */
bool lookup_next(const struct lookup *lookup, uint64_t hash, size_t *step, uint32_t *item);

/* Returns 0 or -ENOMEM. @hash_of is asked about the earlier items too, when the table grows. */
int lookup_add(struct lookup *lookup, uint32_t item,
               uint64_t (*hash_of)(const void *context, uint32_t item), const void *context);

void lookup_clear(struct lookup *lookup);
