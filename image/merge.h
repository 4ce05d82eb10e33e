/*
 * The numbering of a tree that layers make of a base. A later layer wins, folders merge, and
 * whiteouts hide. The result is numbered as any index is, but is only described: as runs of nodes
 * that one layer has side by side. What no layer touches stays a few runs, so the cost is that of
 * the layers, times the logarithm of the base.
 */
#pragma once

#include "base/array.h"
#include "image/index.h"

#define MAX_LAYERS 128 /* the base is layer 0 */
#define UNKNOWN_PARENT UINT32_MAX

struct merged_run {
	uint32_t first, count;
	uint32_t first_in_layer;
	uint32_t parent; /* UNKNOWN_PARENT deep in the base, where it follows from the base's */
	uint8_t layer;
	bool covers; /* as in a node */

	/* A folder that any layer but the base has is a run by itself, with these. */
	bool is_rebuilt;
	uint32_t first_entry, entry_count, links;
};

typedef ARRAY(struct merged_run) merged_runs;

/* Gives the runs in their order, from the root on. The caller frees them, whatever the outcome. */
int merge_layers(struct index *const *layers, size_t count, merged_runs *runs, struct error *error);

bool merge_is_whiteout(const char *name);
