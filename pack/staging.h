/*
 * Reads small files from a disk that seeks in one pass of its arm, whatever order the image wants.
 *
 * They are copied to a temporary file that is divided into bins, each for one stretch of the image.
 * Every bin is written from its start to its end, and is later fetched whole, so that the
 * temporary file's disk does not seek for each file either. A modest one is kept in memory.
 */
#pragma once

#include "pack/packer.h"

struct staging;

/*
 * Cuts *@count down to as many of @inodes as one pass can take, and makes that pass. Leaves *@out
 * NULL where the files are better read as they come: on an SSD, or from the page cache.
 */
int staging_open(struct packer *packer, const uint32_t *inodes, size_t *count, struct staging **out,
                 struct error *error);

/*
 * Call for each small file, in order of @rank among the inodes. Gives a reader, or returns false
 * if the file lies in order already and is to be read from its source.
 */
bool staging_take(struct staging *staging, size_t rank, struct data_reader *reader);

void staging_close(struct staging *staging);
DEFINE_AUTO(staging, staging_close);
