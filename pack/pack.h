/* Packs folders and archives into one image. docs/packing.md has the rules. */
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
	const char *name_encoding; /* NULL: names stay as they are */

	enum pack_order order;
	const char *order_file;
	uint64_t seed;
	struct compression compression;
	int64_t source_date; /* no time in the image is later; negative if there is none */

	enum pack_disk_order disk_order;
	const char *temp_dir; /* NULL: beside the image */
	unsigned threads;     /* 0: suit the machine */
	bool quiet;
	const atomic_int *interrupted; /* a signal handler may set it, to fail the pack */
};

struct pack_summary {
	uint64_t file_count;
	uint64_t folder_count; /* without the root */
	uint64_t link_count;
	uint64_t copy_count;
	uint64_t file_bytes;
	uint64_t image_bytes;
};

/* Logs warnings as it goes. After a failure the image's name is as it was. */
int pack_image(const struct pack_options *options, struct pack_summary *summary,
               struct error *error);
