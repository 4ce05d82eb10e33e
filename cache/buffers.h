/*
 * Buffers for fetches. The large ones are mapped apart from the heap, where they would leave holes
 * among the blocks, and are reused, since touching fresh pages costs more than the copy out.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The heap takes anything smaller. */
#define MAPPED_BUFFER_BYTES (256 * 1024)

struct buffer {
	uint8_t *data; /* aligned for a store request */
	size_t capacity;
	void *allocation; /* NULL if it is mapped */
};

/* All zeros is ready for use. Any thread may call. */
struct buffers {
	pthread_mutex_t lock;
	struct buffer idle[64];
	size_t idle_count;
	_Atomic uint64_t mapped_bytes;
	uint64_t limit_bytes;
};

/* For a store request of @length bytes. The data are NULL if out of memory. */
struct buffer buffers_take(struct buffers *buffers, size_t length);
void buffers_return(struct buffers *buffers, struct buffer buffer);

/* Idle buffers are kept only while all together take no more than this. */
void buffers_set_limit(struct buffers *buffers, uint64_t limit_bytes, bool unmaps_idle);
