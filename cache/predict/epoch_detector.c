#include "cache/predict/epoch_detector.h"

#include <stdlib.h>

/* Opening an HDF5 file or a checkpoint jumps about too, so within one file it takes more. */
#define JUMPS_PER_MISS 4
/* A label file or two, read before the samples, must not widen the scope. */
#define STRAYS 2

static int compare_nodes(const void *a, const void *b)
{
	uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;

	return (left > right) - (left < right);
}

static int find_common_folder(struct index *index, uint32_t low, uint32_t high, struct node *scope)
{
	uint32_t first = 0, end = 0;
	int status = index_node(index, low, scope);

	while (status == 0 && low != high && end <= high && scope->number != ROOT_NODE) {
		status = index_node(index, scope->parent, scope);
		if (status == 0)
			status = index_descendants(index, scope, &first, &end);
	}
	return status;
}

bool epoch_detect(struct epoch_detector *detector, struct index *index, const struct access *access,
                  struct node *scope)
{
	if (access->after_pause)
		detector->count = 0;
	if (access->kind != ACCESS_READ || !access->missed || access->predicted)
		return false;

	bool same_file = detector->count && detector->nodes[detector->count - 1] == access->node;
	bool continues =
		access->offset - detector->next_offset + 4 * BLOCK_BYTES <= 8 * BLOCK_BYTES;

	detector->next_offset = access->offset + access->length;
	if (same_file && (continues || ++detector->jumps_in_file % JUMPS_PER_MISS))
		return false;
	detector->nodes[detector->count++] = access->node;
	if (detector->count < EPOCH_MISSES)
		return false;

	detector->count = 0;
	qsort(detector->nodes, EPOCH_MISSES, sizeof(detector->nodes[0]), compare_nodes);
	return find_common_folder(index, detector->nodes[STRAYS], detector->nodes[EPOCH_MISSES - 1],
	                          scope) == 0;
}
