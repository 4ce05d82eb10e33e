#include "cache/schedule/elevator.h"

#include <assert.h>
#include <stdlib.h>

#define NEXT_LAP (UINT64_C(1) << 63)

void elevator_clear(struct elevator *elevator)
{
	free(elevator->heap.items);
	*elevator = (struct elevator){.arm = elevator->arm};
}

void elevator_add(struct elevator *elevator, uint64_t offset)
{
	uint64_t stop = offset < elevator->arm ? offset | NEXT_LAP : offset;

	if (array_push(&elevator->heap, stop) < 0)
		return;

	uint64_t *heap = elevator->heap.items;
	size_t at = elevator->heap.count - 1;

	for (; at > 0 && heap[(at - 1) / 2] > stop; at = (at - 1) / 2)
		heap[at] = heap[(at - 1) / 2];
	heap[at] = stop;
}

bool elevator_peek(const struct elevator *elevator, uint64_t *offset)
{
	if (elevator->heap.count == 0 || elevator->heap.items[0] & NEXT_LAP)
		return false;
	*offset = elevator->heap.items[0];
	return true;
}

void elevator_pop(struct elevator *elevator)
{
	uint64_t *heap = elevator->heap.items;
	size_t count = --elevator->heap.count;
	uint64_t last = heap[count];
	size_t at = 0;

	elevator->arm = heap[0];
	for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
		child += child + 1 < count && heap[child + 1] < heap[child];
		if (heap[child] >= last)
			break;
		heap[at] = heap[child];
	}
	heap[at] = last;
}

void elevator_move(struct elevator *elevator, uint64_t offset)
{
	assert(!elevator->heap.count || elevator->heap.items[0] >= offset);
	elevator->arm = offset;
}

void elevator_wrap(struct elevator *elevator)
{
	for (size_t i = 0; i < elevator->heap.count; i++)
		elevator->heap.items[i] &= ~NEXT_LAP;
	elevator->arm = 0;
}
