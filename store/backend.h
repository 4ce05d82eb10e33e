/*
 * What the kinds of store have in common. Only store/ includes this. A new kind embeds a struct
 * store, implements the operations, and gets its scheme in store_open() and store_is_url().
 */
#pragma once

#include <stdatomic.h>

#include "store/store.h"

struct store_operations {
	/* Gets requests that are not empty and lie in the image. Ends each with store_finish(). */
	void (*submit)(struct store *store, struct store_request *request);
	/* Gets a store, perhaps half opened, with none of those left. Frees all that it added. */
	void (*close)(struct store *store);

	/* These may be NULL. */
	void (*cancel)(struct store *store);
	void (*count)(struct store *store, struct store_counters *counters);
	int (*attach)(struct store *store, const uint64_t identity[2], struct error *error);
};

/* The first member of each kind's own struct, which comes from calloc(). */
struct store {
	const struct store_operations *operations;
	char *name;
	const char *engine;
	bool is_remote;
	bool has_disk_cache;
	uint64_t size;
	struct workers *workers;

	_Atomic uint64_t requests;
	_Atomic uint64_t bytes;
	_Atomic uint64_t retries;
	_Atomic uint64_t page_cache_bytes;
	atomic_bool cancelled;

	pthread_mutex_t lock;
	pthread_cond_t drained;
	unsigned in_flight;
};

/* Whether or not this succeeds, store_close() releases the store. */
int store_init(struct store *store, const struct store_operations *operations, const char *name,
               struct error *error);

/* Calls done() with @status, which if negative is described in the request's error already. */
void store_finish(struct store_request *request, int status);

/* The same from inside submit(). */
void store_finish_soon(struct store_request *request, int status);

/* A buffer for a request of @length bytes, to be released with free(). */
uint8_t *store_allocate_buffer(size_t length);

int file_store_open(const char *path, const struct store_options *options, struct store **out,
                    struct error *error);
int remote_store_open(const char *url, const struct store_options *options, struct store **out,
                      struct error *error);

/* Takes over @origin, and passes requests through until it is attached. */
int disk_cache_open(struct store *origin, const struct store_options *options, struct store **out,
                    struct error *error);
