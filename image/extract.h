/* Writes an image's tree into a folder. */
#pragma once

#include "base/progress.h"
#include "image/image.h"

/*
 * Creates @folder if need be. It replaces nothing, and follows no link below @folder.
 * What is damaged is logged and left out, the rest is written, and the result is -EIO.
 */
int extract_image(struct image *image, const char *folder, struct progress *progress,
                  struct error *error);
