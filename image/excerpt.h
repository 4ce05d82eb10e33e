/* A read from a store into a buffer of its own, for a thread that waits for it. */
#pragma once

#include <semaphore.h>

#include "store/store.h"

/* All zeros is an idle excerpt. It keeps its buffer from one read to the next. */
struct excerpt {
	struct store_request request;
	size_t buffer_bytes;
	bool pending;
	sem_t finished;
};

void excerpt_start(struct excerpt *excerpt, struct store *store, uint64_t offset, size_t length,
                   unsigned flags);

/* On success the bytes are at request.data, and on failure the cause is in request.error. */
int excerpt_wait(struct excerpt *excerpt);

/* Starts and waits. */
int excerpt_read(struct excerpt *excerpt, struct store *store, uint64_t offset, size_t length,
                 unsigned flags);

/* Waits if need be, and gives the buffer back to the system. */
void excerpt_release(struct excerpt *excerpt);
#define AUTO_EXCERPT __attribute__((cleanup(excerpt_release)))
