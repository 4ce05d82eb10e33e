/* Ends an image whose data have been stored: the SquashFS tables, the index and the superblock. */
#pragma once

#include "pack/packer.h"

/* @source_order is as in an index_source. On success the image has its name. */
int contents_write(struct packer *packer, const uint32_t *source_order, struct error *error);
