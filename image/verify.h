/* Reads all of an image, and checks it. */
#pragma once

#include "base/progress.h"
#include "image/image.h"

enum damage {
	DAMAGED_FILE,
	DAMAGED_FOLDER, /* some of its entries are lost */
};

struct verify_result {
	uint64_t damaged_files;
	uint64_t damaged_folders;
	bool index_damaged;
	bool tables_damaged; /* the SquashFS tables, which only other programs read */
};

/*
 * Calls @report_damage for each damaged path, in the tree's order, once the data have been read.
 * Damage is no error: that is left for an image that cannot be read on.
 */
int verify_image(struct image *image, struct progress *progress,
                 void (*report_damage)(void *context, enum damage damage, const char *path),
                 void *context, struct verify_result *result, struct error *error);
