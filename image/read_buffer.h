/* A read from a store into a buffer of its own, for a thread that waits for it. */
#pragma once

#include <semaphore.h>

#include "store/store.h"

/* All zeros is an idle buffer. It keeps its memory from one read to the next. */
struct read_buffer {
	struct store_request request;
	size_t capacity_bytes;
	bool pending;
	sem_t finished;
};

void read_buffer_start(struct read_buffer *buffer, struct store *store, uint64_t offset,
                       size_t length, unsigned flags);

/* On success the bytes are at request.data, and on failure the cause is in request.error. */
int read_buffer_wait(struct read_buffer *buffer);

/* Starts and waits. */
int read_buffer_fill(struct read_buffer *buffer, struct store *store, uint64_t offset,
                     size_t length, unsigned flags);

/* Waits if need be, and gives the memory back to the system. */
void read_buffer_release(struct read_buffer *buffer);
#define AUTO_READ_BUFFER __attribute__((cleanup(read_buffer_release)))
