/* The order in which the files that are not stored yet will lie in the image. */
#pragma once

#include "pack/packer.h"

struct order {
	ARRAY(uint32_t) inodes;
	uint64_t bytes;
};

/* Needs a tree that is not sealed. The caller frees the inodes. */
int order_files(struct packer *packer, struct order *order, struct error *error);
