/* Visits everything below a folder, depth first and in order of name. */
#pragma once

#include "image/index.h"

/* Each callback is optional, and its error ends the walk. Paths start in the first folder. */
struct visitor {
	void *context;
	/* For each entry, and for a folder before its own entries. */
	int (*visit)(void *context, const struct node *node, const char *path, struct error *error);
	/* For each folder below the first, after its entries. */
	int (*leave)(void *context, const struct node *folder, const char *path,
	             struct error *error);
	/* Once for each folder of which damage hides some entries; the walk goes on. */
	void (*incomplete)(void *context, const char *path);
	bool one_level;
};

int walk_tree(struct index *index, const struct node *folder, const struct visitor *visitor,
              struct error *error);
