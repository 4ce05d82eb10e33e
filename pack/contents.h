/* Ends an image whose data have been stored: the SquashFS tables, the index and the superblock. */
#pragma once

#include "pack/packer.h"

/* @source_order is as in an index_source. On success the image has its name. */
int contents_write(struct packer *packer, const uint32_t *source_order, struct error *error);

/* The node callback of an index_source whose context is a packer. */
int contents_node(void *context, uint32_t number, struct node *node, const char **name,
                  const char **target);
