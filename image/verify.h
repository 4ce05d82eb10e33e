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

struct verify_options {
	uint64_t memory_bytes; /* as for a file scan */
	struct progress *progress;
	/* For each damaged path, in the tree's order, once the data have been read. */
	void (*report)(const struct verify_result *so_far, enum damage damage, const char *path);
};

/* Damage is no error: that is left for an image that cannot be read on. */
int verify_image(struct image *image, const struct verify_options *options,
                 struct verify_result *result, struct error *error);
