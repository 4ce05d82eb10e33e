/* What a command reads: an image or loose files, and any layers over them, as one image. */
#pragma once

#include <stdatomic.h>

#include "image/image.h"

/* One layer is the base, and one the changes. */
#define MAX_GIVEN_LAYERS 126

struct source_options {
	struct store_options store;
	uint64_t memory_bytes;       /* 0: follow the memory that is free */
	bool relists;                /* loose files, even if cache_dir has their listing */
	const char *layers;          /* their locations, each ended by a line break; or NULL */
	const char *changes;         /* a folder that is the last layer, links and all; or NULL */
	const atomic_int *abandoned; /* optional: once this is set, a listing gives up */
};

/* As image_open(), and @location may be a folder or a prefix too. */
int source_open_image(const char *location, const struct source_options *options,
                      struct image **out, struct error *error);

/* The same without any layer. */
int source_open_alone(const char *location, const struct source_options *options,
                      struct image **out, struct error *error);

/* Tells apart what two mounts show, but for the listings of loose files. */
uint64_t source_fingerprint(const struct image *image);

/* That of what source_open_image() would give now. It lists nothing. */
int source_find_fingerprint(const char *location, const struct source_options *options,
                            uint64_t *fingerprint, struct error *error);
