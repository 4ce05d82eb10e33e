/*
 * What the kinds of store, and of sink, have in common. Only store/ includes this. A new kind
 * embeds a struct store, implements the operations, and gets its scheme in store_open().
 */
#pragma once

#include "store/request.h"
#include "store/sink.h"

#define STORE_MAX_THREADS 64

struct store_operations {
	/* Gets requests that are not empty and lie in the image. Ends each with store_finish(). */
	void (*submit)(struct store *store, struct store_request *request);
	/* Gets a store, perhaps half opened, with none of those left. Frees all that it added. */
	void (*close)(struct store *store);
	/* Fills in what the storage itself has been asked for. */
	void (*count)(struct store *store, struct store_counters *counters);
	/* For one that is made of others: that which has *@offset, and the offset in it. */
	struct store *(*part_at)(struct store *store, uint64_t *offset);
};

/* The first member of each kind's own struct, which comes from calloc(). */
struct store {
	const struct store_operations *operations;
	char *name;
	const char *engine;
	bool is_remote;
	uint64_t size;

	/* The rest is not the kind's to write. */
	struct workers *workers;
	char *cache_dir;
	uint64_t cache_bytes;
	struct disk_cache *disk_cache; /* once it is attached */
	atomic_int cancelled;          /* a kind ends the requests that could take long */

	pthread_mutex_t lock;
	pthread_cond_t drained;
	unsigned in_flight;
};

/* For a kind that store_open() does not make: sets up the rest of its store. */
int store_complete(struct store *store, const struct store_options *options, struct error *error);

/* Checks the request, and passes it to @submit if there is anything to fetch. */
void store_start(struct store *store, struct store_request *request,
                 void (*submit)(struct store *store, struct store_request *request));

/* Calls done() with @status, which if negative is described in the request's error already. */
void store_finish(struct store_request *request, int status);

/* The same from inside submit(). */
void store_finish_soon(struct store_request *request, int status);

/* These set @out as soon as there is a store to close, also if they then fail. */
int file_store_open(const char *path, const struct store_options *options, struct store **out,
                    struct error *error);
int remote_store_open(const char *url, const struct store_options *options, struct store **out,
                      struct error *error);

int file_sink_open(const char *path, const struct sink_options *options, struct sink **out,
                   struct error *error);
int s3_sink_open(const char *url, const struct sink_options *options, struct sink **out,
                 struct error *error);

/* Says that @name is taken, and yields -EEXIST. */
int sink_refuse_existing(const char *name, struct error *error);
