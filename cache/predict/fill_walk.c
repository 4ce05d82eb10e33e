#include "cache/predict/fill_walk.h"

#include <sys/stat.h>

#include "store/store.h"

/* Picking a scope's files from all costs at most this many times what the scope holds. */
#define LISTED_SHARE 16

static int begin_stage(struct fill_walk *walk, enum walk_stage stage)
{
	walk->stage = stage;
	walk->next = 0;
	return 0;
}

int fill_walk_start(struct fill_walk *walk, struct index *index, struct store *store,
                    const struct node *scope, unsigned scope_tiers, unsigned rest_tiers)
{
	const struct index_summary *summary = index_summary(index);
	bool is_root = scope->number == ROOT_NODE;

	fill_walk_end(walk);
	*walk = (struct fill_walk){
		.index = index,
		.store = store,
		.first = scope->number,
		.end = is_root ? summary->node_count : scope->number + 1,
		.scope_tiers = scope_tiers,
		.rest_tiers = is_root ? 0 : rest_tiers,
		.covers_all = is_root || rest_tiers,
		.total_bytes = is_root || rest_tiers ? summary->file_bytes : 0,
	};

	int status = S_ISDIR(scope->mode) && !is_root
	                     ? index_descendants(index, scope, &walk->first, &walk->end)
	                     : 0;

	walk->is_listed =
		!is_root && walk->end - walk->first <= DIVIDE_UP(summary->node_count, LISTED_SHARE);
	if (walk->covers_all && !walk->is_listed)
		begin_stage(walk, WALK_SCOPE);
	return status;
}

void fill_walk_end(struct fill_walk *walk)
{
	free(walk->files.items);
	*walk = (struct fill_walk){0};
}

static int compare_places(const void *a, const void *b)
{
	const struct placed_file *left = a, *right = b;

	return (left->offset > right->offset) - (left->offset < right->offset);
}

static int scan_node(struct fill_walk *walk)
{
	struct node file;
	struct block block;

	if (walk->first + walk->next == walk->end) {
		if (walk->files.count)
			qsort(walk->files.items, walk->files.count, sizeof(struct placed_file),
			      compare_places);
		walk->total_bytes = MAX(walk->total_bytes, walk->scanned_bytes);
		return begin_stage(walk, WALK_SCOPE);
	}

	int status = index_node(walk->index, walk->first + walk->next++, &file);

	if (status < 0 || !S_ISREG(file.mode) || file.size == 0)
		return status;
	walk->scanned_bytes += file.size;
	if (!walk->is_listed || (status = index_block(walk->index, &file, 0, &block)) < 0)
		return status;
	return array_push(&walk->files, (struct placed_file){block.offset, file.number});
}

static int next_file(struct fill_walk *walk)
{
	bool in_rest = walk->stage == WALK_REST, from_list = walk->is_listed && !in_rest;
	uint64_t count =
		from_list ? walk->files.count : index_summary(walk->index)->disk_order_count;

	if (walk->next == count)
		return begin_stage(walk, !in_rest && walk->rest_tiers ? WALK_REST : WALK_TAIL);

	uint64_t rank = walk->next++;
	int status = from_list ? index_node(walk->index, walk->files.items[rank].node, &walk->file)
	                       : index_file_on_disk(walk->index, rank, &walk->file);
	bool in_scope = walk->file.number >= walk->first && walk->file.number < walk->end;

	walk->next_block = status == 0 && in_scope != in_rest ? 0 : UINT64_MAX;
	return status == -ENODATA ? 0 : status;
}

static int next_of_tail(struct fill_walk *walk, struct piece *piece)
{
	if (!walk->covers_all || !(walk->scope_tiers & TIER_DISK))
		return -ENOENT;

	uint64_t offset = index_summary(walk->index)->data_end + walk->next++ * BLOCK_BYTES;
	uint64_t image_bytes = store_size(walk->store);

	*piece = (struct piece){.tiers = TIER_DISK,
	                        .block.offset = offset,
	                        .block.stored_bytes = MIN(image_bytes - offset, BLOCK_BYTES)};
	return offset < image_bytes ? 0 : -ENOENT;
}

int fill_walk_step(struct fill_walk *walk, struct piece *piece)
{
	int status;

	if (walk->stage == WALK_SCAN)
		return scan_node(walk);
	if (walk->stage == WALK_TAIL) {
		status = next_of_tail(walk, piece);
	} else if (walk->next_block < node_block_count(&walk->file)) {
		status = piece_look_up(piece, walk->index, &walk->file, walk->next_block++);
		piece->tiers = walk->stage == WALK_SCOPE ? walk->scope_tiers : walk->rest_tiers;
	} else {
		return next_file(walk);
	}
	if (status == 0 && piece->tiers & TIER_DISK &&
	    store_disk_cache_holds(walk->store, piece->block.offset, piece->block.stored_bytes))
		piece->tiers &= ~TIER_DISK;
	return status < 0 ? status : 1;
}
