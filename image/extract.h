/* Writes an image's tree into a folder. */
#pragma once

#include "base/progress.h"
#include "image/image.h"

/*
 * Creates @folder if need be. It replaces nothing, and follows no link below @folder.
 * @memory_bytes is as for a file scan.
 * What is damaged is logged and left out, the rest is written, and the result is -EIO.
 */
int extract_image(struct image *image, const char *folder, uint64_t memory_bytes,
                  struct progress *progress, struct error *error);
