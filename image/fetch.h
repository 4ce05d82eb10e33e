/* A read from a store into a buffer of its own, for a thread that waits for it. */
#pragma once

#include <semaphore.h>

#include "image/store/store.h"

/* All zeros is an idle fetch. It keeps its buffer from one read to the next. */
struct fetch {
	struct store_request request;
	size_t buffer_bytes;
	bool pending;
	sem_t finished;
};

void fetch_start(struct fetch *fetch, struct store *store, uint64_t offset, size_t length,
                 unsigned flags);

/* On success the bytes are at request.data, and on failure the cause is in request.error. */
int fetch_wait(struct fetch *fetch);

/* Starts and waits. */
int fetch_now(struct fetch *fetch, struct store *store, uint64_t offset, size_t length,
              unsigned flags);

/* Waits if need be, and gives the buffer back to the system. */
void fetch_release(struct fetch *fetch);
#define AUTO_FETCH __attribute__((cleanup(fetch_release)))
