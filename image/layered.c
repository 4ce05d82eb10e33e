#include "image/layered.h"

#include <stdatomic.h>
#include <xxhash.h>

#include "base/thread.h"
#include "image/merge.h"
#include "store/request.h"

/* Room for what a request may touch around its bytes. */
#define GAP_BYTES (4 * STORE_ALIGNMENT)

struct layer {
	struct index *index;
	uint64_t address, first_record;
	uint32_t first_rank;

	/* For each file whose first name is hidden: that inode, and below it our first that shows.
	 */
	atomic_bool has_heirs;
	ARRAY(uint64_t) heirs;
};

struct layered {
	struct layer layers[MAX_LAYERS];
	size_t count;
	pthread_mutex_t heirs_lock;
	merged_runs runs;
	uint32_t *by_origin; /* the runs, by layer and then by their nodes there */
};

static uint64_t origin_of(uint8_t layer, uint32_t number)
{
	return (uint64_t)layer << 32 | number;
}

static int compare_origins(const void *left, const void *right, void *runs)
{
	const struct merged_run *a = (struct merged_run *)runs + *(const uint32_t *)left;
	const struct merged_run *b = (struct merged_run *)runs + *(const uint32_t *)right;

	return origin_of(a->layer, a->first_in_layer) < origin_of(b->layer, b->first_in_layer) ? -1
	                                                                                       : 1;
}

static void add_layer(struct layered *layered, struct index *index, struct index_summary *total)
{
	const struct index_summary *own = index_summary(index);
	uint64_t address =
		layered->count ? ROUND_UP(total->data_end, STORE_ALIGNMENT) + GAP_BYTES : 0;

	layered->layers[layered->count++] = (struct layer){index, address, total->block_count,
	                                                   .first_rank = total->disk_order_count};
	for (size_t i = 0; i < ARRAY_SIZE(total->identity); i++)
		total->identity[i] = XXH3_64bits_withSeed(own->identity, sizeof(own->identity),
		                                          total->identity[i] + i);
	total->data_end = address + own->data_end;
	total->stored_bytes += own->stored_bytes;
	total->disk_order_count += own->disk_order_count;
	total->block_count += own->block_count;
	total->file_count += own->file_count;
	total->folder_count += own->folder_count;
	total->file_bytes += own->file_bytes;
	total->file_page_count += own->file_page_count;
	total->index_bytes += own->index_bytes;
	total->block_halvings = MAX(total->block_halvings, own->block_halvings);
	total->foreign |= own->foreign;
}

/* The totals count what is hidden too. */
int layered_open(struct index *const *layers, size_t count, struct layered **out,
                 struct index_summary *summary, struct error *error)
{
	const struct index_summary *base = index_summary(layers[0]);
	struct layered *layered = *out = calloc(1, sizeof(*layered));
	int status = layered ? merge_layers(layers, count, &layered->runs, error)
	                     : error_no_memory(error);

	if (status < 0)
		return status;
	layered->by_origin = calloc(layered->runs.count, sizeof(*layered->by_origin));
	if (!layered->by_origin)
		return error_no_memory(error);
	for (size_t i = 0; i < layered->runs.count; i++)
		layered->by_origin[i] = i;
	qsort_r(layered->by_origin, layered->runs.count, sizeof(*layered->by_origin),
	        compare_origins, layered->runs.items);

	const struct merged_run *last = &layered->runs.items[layered->runs.count - 1];

	*summary = (struct index_summary){.version = base->version,
	                                  .node_count = last->first + last->count,
	                                  .is_loose = base->is_loose,
	                                  .has_source_order = base->has_source_order};
	for (size_t i = 0; i < count; i++)
		add_layer(layered, layers[i], summary);
	return 0;
}

void layered_close(struct layered *layered)
{
	if (!layered)
		return;
	for (size_t i = 0; i < layered->count; i++)
		free(layered->layers[i].heirs.items);
	free(layered->runs.items);
	free(layered->by_origin);
	free(layered);
}

struct index *layered_layer(const struct layered *layered, size_t layer)
{
	return layer < layered->count ? layered->layers[layer].index : NULL;
}

uint64_t layered_address(const struct layered *layered, size_t layer)
{
	return layered->layers[layer].address;
}

/* NULL past the last node. */
static const struct merged_run *run_of(const struct layered *layered, uint32_t number)
{
	const struct merged_run *run = layered->runs.items;

	for (size_t count = layered->runs.count; count > 1; count -= count / 2)
		run += run[count / 2].first <= number ? count / 2 : 0;
	return number - run->first < run->count ? run : NULL;
}

/* Turns a layer's *@number into ours. False, and no change, if that node is hidden. */
static bool renumber(const struct layered *layered, uint8_t layer, uint32_t *number)
{
	const uint32_t *place = layered->by_origin;
	const struct merged_run *run;

	for (size_t count = layered->runs.count; count > 1; count -= count / 2) {
		run = &layered->runs.items[place[count / 2]];
		place += origin_of(run->layer, run->first_in_layer) <= origin_of(layer, *number)
		                 ? count / 2
		                 : 0;
	}
	run = &layered->runs.items[*place];
	if (run->layer != layer || *number - run->first_in_layer >= run->count)
		return false;
	*number += run->first - run->first_in_layer;
	return true;
}

static int compare_numbers(const void *left, const void *right)
{
	return (*(const uint64_t *)left > *(const uint64_t *)right) -
	       (*(const uint64_t *)left < *(const uint64_t *)right);
}

static int list_heirs(struct layered *layered, uint8_t number)
{
	struct layer *layer = &layered->layers[number];
	struct node node;
	int status = 0;

	layer->heirs.count = 0;
	for (uint32_t i = 0; status == 0 && i < index_summary(layer->index)->node_count; i++) {
		status = index_node(layer->index, i, &node);
		if (status == 0 && node.inode != i && !renumber(layered, number, &node.inode) &&
		    renumber(layered, number, &node.number))
			status =
				array_push(&layer->heirs, (uint64_t)node.inode << 32 | node.number);
	}
	if (layer->heirs.count)
		qsort(layer->heirs.items, layer->heirs.count, sizeof(uint64_t), compare_numbers);
	layer->has_heirs = status == 0;
	return status;
}

/* Gives the hard link @number a new inode. Only a look at all of its layer finds the other links.
 */
static int find_heir(struct layered *layered, uint8_t layer_number, uint32_t number,
                     struct node *node)
{
	const struct layer *layer = &layered->layers[layer_number];
	uint64_t least = (uint64_t)node->inode << 32;

	node->inode = number;
	if (node->links <= 2)
		return 0;
	if (!layer->has_heirs)
		thread_may_wait();

	AUTO_LOCK(&layered->heirs_lock);
	int status = layer->has_heirs ? 0 : list_heirs(layered, layer_number);
	size_t low = 0;

	for (size_t high = layer->heirs.count; status == 0 && low < high;) {
		size_t middle = low + (high - low) / 2;

		if (layer->heirs.items[middle] < least)
			low = middle + 1;
		else
			high = middle;
	}
	if (status == 0 && low < layer->heirs.count)
		node->inode = MIN((uint32_t)layer->heirs.items[low], number);
	return status;
}

int layered_node(struct layered *layered, uint32_t number, struct node *node)
{
	const struct merged_run *run = run_of(layered, number);

	if (!run)
		return -EIO;

	const struct layer *layer = &layered->layers[run->layer];
	int status = index_node(layer->index, number - run->first + run->first_in_layer, node);
	uint32_t first = node->first;

	if (status < 0)
		return status;
	if (node->inode == node->number)
		node->inode = number;
	else if (!renumber(layered, run->layer, &node->inode) &&
	         (status = find_heir(layered, run->layer, number, node)) < 0)
		return status;
	if (run->parent != UNKNOWN_PARENT)
		node->parent = run->parent;
	else if (!renumber(layered, 0, &node->parent) || node->parent >= number)
		return index_damaged(layer->index, "parent of node", node->number);
	if (run->is_rebuilt) {
		node->first = run->first_entry;
		node->size = run->entry_count;
		node->links = run->links;
	} else if (S_ISDIR(node->mode) && node->size > 0) {
		if (!renumber(layered, 0, &first) || first <= number)
			return index_damaged(layer->index, "entries of node", node->number);
		node->first = first;
	} else if (S_ISREG(node->mode)) {
		node->first += layer->first_record;
	}
	node->number = number;
	node->layer = run->layer;
	node->covers = run->covers;
	return 0;
}

/* Of a folder that the base has alone. */
struct base_listing {
	struct layered *layered;
	uint32_t shift;
	index_visitor *visit;
	void *context;
	int status;
};

static bool visit_base_entry(void *context, const struct node *entry, const char *name)
{
	struct base_listing *listing = context;
	struct node node;

	listing->status = layered_node(listing->layered, entry->number + listing->shift, &node);
	return listing->status == 0 && listing->visit(listing->context, &node, name);
}

/* The layers' orders have nothing to do with each other, so a rebuilt folder is sorted. */
int layered_list(struct layered *layered, const struct node *folder, uint64_t position,
                 bool as_source, index_visitor *visit, void *context)
{
	const struct merged_run *run = run_of(layered, folder->number);
	struct index *base = layered->layers[0].index;
	char name[MAX_NAME_BYTES + 1];
	struct node node;
	int status = S_ISDIR(folder->mode) ? 0 : -ENOTDIR;

	if (status == 0 && !run->is_rebuilt) {
		status = index_node(base, folder->number - run->first + run->first_in_layer, &node);

		struct base_listing listing = {layered, folder->first - node.first, visit, context,
		                               0};

		return status ?: (as_source ? index_list_as_source : index_list)(base, &node, position, visit_base_entry, &listing) ?: listing.status;
	}
	for (; status == 0 && position < folder->size; position++) {
		status = layered_node(layered, folder->first + position, &node)
		                 ?: index_name(layered->layers[node.layer].index, &node, name);
		if (status == 0 && !visit(context, &node, name))
			break;
	}
	return status;
}

int layered_block(const struct layered *layered, const struct node *file, uint64_t number,
                  struct block *block)
{
	const struct layer *layer = &layered->layers[file->layer];
	const struct merged_run *run = run_of(layered, file->number);
	struct node own = *file;

	own.first -= layer->first_record;

	/* A loose file's place is found by its inode, as its layer numbers that. */
	int status = index_summary(layer->index)->is_loose
	                     ? index_node(layer->index,
	                                  file->number - run->first + run->first_in_layer, &own)
	                     : 0;

	status = status ?: index_block(layer->index, &own, number, block);
	if (status == 0)
		block->offset += layer->address;
	return status;
}

int layered_number_on_disk(const struct layered *layered, uint32_t rank, uint32_t *number)
{
	size_t layer = layered->count - 1;

	while (layered->layers[layer].first_rank > rank)
		layer--;

	int status = index_number_on_disk(layered->layers[layer].index,
	                                  rank - layered->layers[layer].first_rank, number);

	return status ?: renumber(layered, layer, number) ? 0 : -ENODATA;
}

bool layered_has_checksum_at(const struct layered *layered, uint64_t offset)
{
	const struct layer *layer = &layered->layers[layered->count - 1];

	while (layer->address > offset)
		layer--;
	return index_summary(layer->index)->has_checksums;
}
