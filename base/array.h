/* A growing array: `ARRAY(uint32_t) nodes = {0};`. Release it with free(nodes.items). */
#pragma once

#include <stddef.h>

#define ARRAY(type)              \
	struct {                 \
		type *items;     \
		size_t count;    \
		size_t capacity; \
	}

/* Both yield 0 or -ENOMEM. The value may be a compound literal. */
#define array_reserve(array, wanted) \
	array_grow(&(array)->items, &(array)->capacity, wanted, sizeof(*(array)->items))
#define array_push(array, ...)                                          \
	__extension__({                                                 \
		int status_ = array_reserve(array, (array)->count + 1); \
		if (status_ == 0)                                       \
			(array)->items[(array)->count++] = __VA_ARGS__; \
		status_;                                                \
	})

int array_grow(void *items_pointer, size_t *capacity, size_t wanted, size_t item_bytes);
