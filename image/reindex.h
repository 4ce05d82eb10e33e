/* Gives a foreign image a lasting index, with checksums of its data as they are now. */
#pragma once

#include "base/progress.h"
#include "image/image.h"
#include "store/sink.h"

/* Reads all of @image, which must unpack, and appends its index to the empty @sink. */
int reindex_image(struct image *image, struct sink *sink, struct progress *progress,
                  struct error *error);
