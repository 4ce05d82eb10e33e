#include "cache/sweep.h"

#include <stdlib.h>

#define NEXT_LAP (UINT64_C(1) << 63)

void sweep_clear(struct sweep *sweep)
{
	free(sweep->heap.items);
	*sweep = (struct sweep){.arm = sweep->arm};
}

void sweep_add(struct sweep *sweep, uint64_t offset)
{
	uint64_t stop = offset < sweep->arm ? offset | NEXT_LAP : offset;

	if (array_push(&sweep->heap, stop) < 0)
		return;

	uint64_t *heap = sweep->heap.items;
	size_t at = sweep->heap.count - 1;

	for (; at > 0 && heap[(at - 1) / 2] > stop; at = (at - 1) / 2)
		heap[at] = heap[(at - 1) / 2];
	heap[at] = stop;
}

bool sweep_peek(const struct sweep *sweep, uint64_t *offset)
{
	if (sweep->heap.count == 0 || sweep->heap.items[0] & NEXT_LAP)
		return false;
	*offset = sweep->heap.items[0];
	return true;
}

void sweep_pop(struct sweep *sweep)
{
	uint64_t *heap = sweep->heap.items;
	size_t count = --sweep->heap.count;
	uint64_t last = heap[count];
	size_t at = 0;

	sweep->arm = heap[0];
	for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
		child += child + 1 < count && heap[child + 1] < heap[child];
		if (heap[child] >= last)
			break;
		heap[at] = heap[child];
	}
	heap[at] = last;
}

void sweep_wrap(struct sweep *sweep, uint64_t offset)
{
	for (size_t i = 0; i < sweep->heap.count; i++)
		sweep->heap.items[i] &= ~NEXT_LAP;
	sweep->arm = offset;
}
