#include "cache/predict/fill_walk.h"

#include <stdlib.h>
#include <sys/stat.h>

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

int fill_walk_start(struct fill_walk *walk, struct index *index, const struct node *scope,
                    bool with_rest)
{
	if (!S_ISDIR(scope->mode)) {
		*walk = (struct fill_walk){.file = *scope};
		return S_ISREG(scope->mode) ? 0 : -EINVAL;
	}
	*walk = (struct fill_walk){
		.covers_all = with_rest || scope->number == ROOT_NODE,
		.with_rest = with_rest && scope->number != ROOT_NODE,
		.ranks_left = index_summary(index)->disk_order_count,
	};
	return index_descendants(index, scope, &walk->first, &walk->end);
}

static int next_file(struct fill_walk *walk, struct index *index)
{
	uint32_t file_count = index_summary(index)->disk_order_count;

	for (;;) {
		if (!walk->ranks_left && walk->with_rest && !walk->in_rest) {
			walk->in_rest = true;
			walk->next_rank = walk->rest_from;
			walk->ranks_left = file_count;
		}
		if (!walk->ranks_left)
			return -ENOENT;

		int status = index_file_on_disk(index, walk->next_rank++ % file_count, &walk->file);

		if (status < 0)
			return status;
		walk->ranks_left--;
		walk->next_block = 0;

		bool in_scope = walk->file.number >= walk->first && walk->file.number < walk->end;

		if (in_scope && !walk->in_rest)
			walk->rest_from = walk->next_rank;
		if (in_scope != walk->in_rest)
			return 0;
		walk->file.size = 0;
	}
}

int fill_walk_next(struct fill_walk *walk, struct index *index, struct piece *piece)
{
	while (walk->next_block >= node_block_count(&walk->file)) {
		int status = next_file(walk, index);

		if (status < 0)
			return status;
	}
	return piece_look_up(piece, index, &walk->file, walk->next_block++);
}

int fill_measure(struct index *index, const struct node *scope, struct fill_extent *extent)
{
	struct fill_walk walk;
	struct piece piece;
	int status = fill_walk_start(&walk, index, scope, false);

	*extent = (struct fill_extent){.low_offset = UINT64_MAX};
	while (status == 0 && (status = fill_walk_next(&walk, index, &piece)) == 0) {
		extent->file_bytes += piece.block.bytes;
		if (piece.block.codec == CODEC_HOLE)
			continue;
		extent->low_offset = MIN(extent->low_offset, piece.block.offset);
		extent->high_offset =
			MAX(extent->high_offset, piece.block.offset + piece.block.stored_bytes);
	}
	extent->low_offset = MIN(extent->low_offset, extent->high_offset);
	return status == -ENOENT ? 0 : status;
}
