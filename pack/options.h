/* What a pack is asked to do. docs/packing.md has the rules. */
#pragma once

#include <stdatomic.h>

#include "pack/compressor.h"
#include "store/store.h"

#define MAX_THREADS 64

enum pack_order {
	ORDER_CHEAPEST, /* an archive's members as they arrive, a folder's files by path */
	ORDER_PATH,
	ORDER_SHUFFLED,
	ORDER_LISTED,
};

/* Whether to read the sources in the order of their own disk. The image is the same either way. */
enum pack_disk_order {
	DISK_ORDER_AUTO,
	DISK_ORDER_ALWAYS,
	DISK_ORDER_NEVER,
};

struct pack_options {
	char *const *sources; /* "-" is standard input */
	size_t source_count;
	const char *image;
	bool replace;
	struct store_options store;

	const char **excludes;
	size_t exclude_count;
	bool nested;
	bool omits_source_order;
	const char *name_encoding; /* NULL: names stay as they are */

	enum pack_order order;
	const char *order_file;
	uint64_t seed;
	struct compression compression;
	int64_t source_date; /* no time in the image is later; negative if there is none */

	const struct listing_options *listing; /* set if nothing is to be packed: see listing.h */

	enum pack_disk_order disk_order;
	const char *temp_dir; /* NULL: beside the image */
	unsigned threads;     /* 0: suit the machine */
	bool quiet;
	const atomic_int *interrupted; /* a signal handler may set it, to fail the pack */
};

/* Fails once a signal has asked the pack to stop. @path is what it was busy with. */
static inline int interrupt_check(const atomic_int *interrupted, const char *path,
                                  struct error *error)
{
	return *interrupted ? error_say(error, -EINTR, "interrupted at %s", path) : 0;
}
