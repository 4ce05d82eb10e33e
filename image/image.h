/* An open image: its bytes and its index, whether packed by us or by mksquashfs. */
#pragma once

#include "base/array.h"
#include "base/cleanup.h"
#include "image/index.h"
#include "image/superblock.h"
#include "store/store.h"

#define INDEX_SUFFIX ".stridefs-index"

struct image {
	struct store *store;
	struct index *index;
	struct superblock superblock;
	struct store *index_store; /* where a foreign image's index lies beside it, else NULL */
	/* A foreign file can be replaced without its index: this tells the two apart. Else 0. */
	uint64_t stamp;
	ARRAY(struct image *)
	layers; /* if it is made of these, which it owns; the base is the first */
};

/*
 * Starts threads, so a daemon calls it after forking. @location is a path or a URL. A local
 * SquashFS that has no fitting index gets one in memory, without checksums, and that is logged.
 */
int image_open(const char *location, const struct store_options *options, struct image **out,
               struct error *error);

/*
 * Opens a SquashFS with an index built in memory, whatever lies beside it. Gives -EEXIST if it
 * ends in a fitting index of its own.
 */
int image_open_unindexed(const char *location, const struct store_options *options,
                         struct image **out, struct error *error);

/* Where the index beside the image at @location lies. Allocated; NULL if memory runs out. */
char *image_index_location(const char *location);

/* store_cancel() for the image and its index. */
void image_cancel(struct image *image);

void image_close(struct image *image);
DEFINE_AUTO(image, image_close);
