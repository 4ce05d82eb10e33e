/* Builds an index in memory for a SquashFS that another program made. */
#pragma once

#include "image/superblock.h"

/*
 * Reads the tables alone, so the index has no checksums, and @identity_seed has to stand for the
 * data. It forks, and may do so beside other threads.
 */
int foreign_index(struct store *store, const struct superblock *superblock, uint64_t identity_seed,
                  struct index **out, struct error *error);
