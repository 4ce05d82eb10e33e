/* Reads the file of --order: one path a line, in any of the forms in which people write them. */
#pragma once

#include "pack/packer.h"

/* Passes on each path's entry, and warns of those that have none. Fails if none has. */
int path_list_read(struct packer *packer, void (*visit)(void *context, uint32_t entry),
                   void *context, struct error *error);
