/* An open image: its bytes and its index, whether packed by us or by mksquashfs. */
#pragma once

#include "base/cleanup.h"
#include "image/index.h"
#include "image/store/store.h"

struct image {
	struct store *store;
	struct index *index;
	struct store *index_store; /* where a foreign image's index lies beside it, else NULL */
};

/* Starts threads, so a daemon calls it after forking. @location is a path or a URL. */
int image_open(const char *location, const struct store_options *options, struct image **out,
               struct error *error);

/* store_cancel() for the image and its index. */
void image_cancel(struct image *image);

void image_close(struct image *image);
DEFINE_AUTO(image, image_close);
