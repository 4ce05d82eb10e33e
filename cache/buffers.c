#include "cache/buffers.h"

#include <string.h>
#include <sys/mman.h>

#include "store/store.h"

/* It holds at least one huge page, wherever it begins. */
#define HUGE_BUFFER_BYTES (4 * MIB)

static struct buffer take_idle(struct buffers *buffers, size_t at)
{
	struct buffer buffer = buffers->idle[at];

	memmove(buffers->idle + at, buffers->idle + at + 1,
	        (--buffers->idle_count - at) * sizeof(buffer));
	return buffer;
}

static void unmap_oldest(struct buffers *buffers)
{
	struct buffer buffer = take_idle(buffers, 0);

	munmap(buffer.data, buffer.capacity);
	buffers->mapped_bytes -= buffer.capacity;
}

static struct buffer take_mapped(struct buffers *buffers, size_t capacity)
{
	for (size_t at = buffers->idle_count; at-- > 0;)
		if (buffers->idle[at].capacity >= capacity &&
		    buffers->idle[at].capacity <= 2 * capacity)
			return take_idle(buffers, at);

	/* An idle one of the wrong size makes way. */
	if (buffers->idle_count)
		unmap_oldest(buffers);

	void *data =
		mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (data == MAP_FAILED)
		return (struct buffer){0};
	if (capacity >= HUGE_BUFFER_BYTES)
		madvise(data, capacity, MADV_HUGEPAGE);
	buffers->mapped_bytes += capacity;
	return (struct buffer){data, capacity, NULL};
}

struct buffer buffers_take(struct buffers *buffers, size_t length)
{
	const size_t slack = 2 * STORE_ALIGNMENT;
	size_t capacity = ROUND_UP(length, STORE_ALIGNMENT) + slack;

	/* aligned_alloc() would leave a splinter in the heap each time. */
	if (capacity < MAPPED_BUFFER_BYTES / 2) {
		uint8_t *allocation = malloc(capacity + STORE_ALIGNMENT);
		size_t padding = -(uintptr_t)allocation % STORE_ALIGNMENT;

		return (struct buffer){allocation ? allocation + padding : NULL, capacity,
		                       allocation};
	}
	AUTO_LOCK(&buffers->lock);
	return take_mapped(buffers, ROUND_UP(length, MAPPED_BUFFER_BYTES) + slack);
}

static void trim_and_unlock(struct buffers *buffers, uint64_t limit_bytes)
{
	while (buffers->idle_count == ARRAY_SIZE(buffers->idle) ||
	       (buffers->idle_count && buffers->mapped_bytes > limit_bytes))
		unmap_oldest(buffers);
	pthread_mutex_unlock(&buffers->lock);
}

void buffers_return(struct buffers *buffers, struct buffer buffer)
{
	if (buffer.allocation) {
		free(buffer.allocation);
		return;
	}
	pthread_mutex_lock(&buffers->lock);
	buffers->idle[buffers->idle_count++] = buffer;
	trim_and_unlock(buffers, buffers->limit_bytes);
}

void buffers_set_limit(struct buffers *buffers, uint64_t limit_bytes, bool unmaps_idle)
{
	pthread_mutex_lock(&buffers->lock);
	buffers->limit_bytes = limit_bytes;
	trim_and_unlock(buffers, unmaps_idle ? 0 : limit_bytes);
}
