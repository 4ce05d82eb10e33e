/* Where each file's blocks were stored. Files are numbered in the order of their arrival. */
#pragma once

#include "image/index.h"
#include "pack/batch.h"
#include "pack/spool.h"

/* Most files have one block, which is kept here. The blocks of the others go to the spool. */
union catalog_file {
	struct stored_block only_block;
	struct {
		uint64_t offset; /* overlays the block's */
		uint64_t first_record;
	};
};

/* Set records.folder, and leave the rest zero. */
struct catalog {
	ARRAY(union catalog_file) files;
	struct spool records;
	uint64_t copy_count;
};

/* Notes the files of an encoded batch that is stored at @offset of the image. */
int catalog_add_batch(struct catalog *catalog, const struct batch *batch,
                      const struct stored_block *blocks, uint64_t offset, struct error *error);

/* Notes a file that shares the stored bytes of an earlier one. */
int catalog_add_copy(struct catalog *catalog, uint32_t original, struct error *error);

/* As index_block(), for a @file whose `first` is its number here. */
int catalog_block(const struct catalog *catalog, const struct node *file, uint64_t number,
                  struct block *block, struct error *error);

void catalog_release(struct catalog *catalog);
