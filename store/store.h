/* Fetches byte ranges of an image from a file, HTTP or S3. Any thread may call. */
#pragma once

#include "base/cleanup.h"
#include "store/options.h"
#include "store/request.h"

struct scratch_file;
struct store;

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
void store_rename(struct store *store, const char *name); /* before its first request */

/* "io_uring", "pread", "http" or "s3". */
const char *store_engine(const struct store *store);
bool store_is_remote(const struct store *store);
uint64_t store_size(const struct store *store);
void store_count(struct store *store, struct store_counters *counters);

/* A buffer for a request of @length bytes, to be released with free(). */
uint8_t *store_allocate_buffer(size_t length);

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

bool store_has_disk_cache(struct store *store);

/* For a store that has one. These may wait for the local disk. */
bool store_disk_cache_holds(struct store *store, uint64_t offset, uint64_t length);
uint64_t store_disk_cache_limit(struct store *store);

/* Turns its room into a scratch file, which must be closed before the store. Gives its size. */
int64_t store_open_scratch(struct store *store, struct scratch_file **out);
