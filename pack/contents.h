/* Ends an image whose data have been stored: the SquashFS tables, the index and the superblock. */
#pragma once

#include "pack/packer.h"

/* On success the image has its name. */
int contents_write(struct packer *packer, struct error *error);
