/* Fetches byte ranges of an image from a file, HTTP or S3. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/workers.h"

struct store;

/* Whatever is NULL here is looked up as the AWS tools do it. */
struct s3_options {
	const char *endpoint;
	const char *region;
	const char *profile;
	const char *addressing; /* "auto", "path" or "virtual" */
	const char *role;       /* "container" or "instance"; else no metadata service is asked */
	const char *role_address;
	uint64_t part_bytes; /* the least for an upload; may be 0 */
	bool anonymous, requester_pays;
};

/* All zeros gives the defaults. The strings are needed only while a store or sink opens. */
struct store_options {
	bool no_io_uring;
	const char *cache_dir; /* NULL: no disk cache */
	uint64_t cache_bytes;  /* for all images together; 0: half of the room that there is */
	unsigned patience_s;
	const char *ca_bundle;
	const char *bearer_token_file;
	struct s3_options s3;
};

/* A request's buffer is aligned to this, and has twice this to spare, for direct I/O. */
#define STORE_ALIGNMENT 4096

enum store_flag {
	/* The caller keeps these bytes, so a copy in the image's page cache can go. */
	STORE_SOLE_COPY = 1 << 0,
	/* An earlier copy failed its checksum: go past every cache. */
	STORE_FRESH = 1 << 1,
};

/* The caller owns a request, and leaves it alone from store_submit() until done() is called. */
struct store_request {
	uint64_t offset;
	size_t length;
	unsigned flags;
	uint8_t *buffer;
	/*
	 * Runs on one of the store's threads, never inside store_submit(). It may submit more, but
	 * not wait for them, and other requests may be held up while it runs.
	 */
	void (*done)(struct store_request *request);

	/*
	 * All the bytes at @data, inside the buffer, or a negative errno: -ETIMEDOUT once patience
	 * has run out, -ESTALE if the image was replaced, -ECANCELED after store_cancel().
	 */
	int status;
	const uint8_t *data;
	bool was_cached;       /* the storage was spared, so the time taken says nothing about it */
	int disk_cache_status; /* why the disk cache did not keep them: -ENOSPC if full. Else 0 */
	struct error error;

	/* The store's. */
	struct store *store;
	struct job job;
};

struct store_counters {
	uint64_t requests; /* that reached the storage itself, retries included */
	uint64_t bytes;
	uint64_t retries;
	uint64_t page_cache_bytes; /* found in the image's page cache */
	uint64_t disk_cache_bytes; /* found in the disk cache */
	uint64_t disk_cache_held_bytes;
};

/* Whether @location starts with any SCHEME://, and so is not a path. */
bool store_is_url(const char *location);

/* @location is a path, s3://bucket/key or an http(s) URL. */
int store_open(const char *location, const struct store_options *options, struct store **out,
               struct error *error);

/* Fails the requests that could take long, and all later ones. */
void store_cancel(struct store *store);

/* Waits for the requests in flight. */
void store_close(struct store *store);
DEFINE_AUTO(store, store_close);

/* The location without any secret in it, for messages and the mount table. */
const char *store_name(const struct store *store);

/* "io_uring", "pread", "http" or "s3". */
const char *store_engine(const struct store *store);
bool store_is_remote(const struct store *store);
uint64_t store_size(const struct store *store);
void store_count(struct store *store, struct store_counters *counters);

/* Never blocks on I/O. */
void store_submit(struct store *store, struct store_request *request);

/* Submits and waits. @data needs no alignment. */
int store_read(struct store *store, uint64_t offset, size_t length, void *data,
               struct error *error);

/*
 * Puts the disk cache to use, if the options asked for one. @identity stands for the image's whole
 * content. Call it once, before the store is shared. Fails only if cache_dir cannot be ours.
 */
int store_attach_disk_cache(struct store *store, const uint64_t identity[2], struct error *error);

bool store_has_disk_cache(const struct store *store);

/* For a store that has one. It looks at the local disk. */
bool store_disk_cache_holds(struct store *store, uint64_t offset, uint64_t length);
