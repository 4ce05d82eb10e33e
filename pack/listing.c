#include "pack/listing.h"

#include <time.h>

#include "image/index_writer.h"
#include "pack/contents.h"
#include "pack/scan.h"

/* For an estimate. */
#define INDEX_BYTES_PER_NODE 60

static struct location *location_of(const struct packer *packer, uint32_t node)
{
	return &packer->sources.by_inode.items[layout_inode_number(&packer->layout, node)];
}

static int compare_positions(const void *left, const void *right, void *packer)
{
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
	uint64_t a_position = location_of(packer, a)->position;
	uint64_t b_position = location_of(packer, b)->position;

	return a_position == b_position ? (a > b) - (a < b) : a_position > b_position ? 1 : -1;
}

/*
 * Turns each file's position into its address: in the order of its disk, or else of its path. No
 * two files share a page or touch, so one fetch is for one file, and a failure concerns no other.
 */
static uint32_t *give_addresses(struct packer *packer, uint32_t *count)
{
	uint32_t *order = calloc(packer->layout.node_count, sizeof(*order));
	uint64_t address = 0;

	*count = 0;
	if (!order)
		return NULL;
	for (uint32_t number = 0; number < packer->layout.node_count; number++) {
		struct node node = layout_node(&packer->layout, number);

		if (node_has_data(&node))
			order[(*count)++] = number;
	}
	qsort_r(order, *count, sizeof(*order), compare_positions, packer);
	for (uint32_t rank = 0; rank < *count; rank++) {
		location_of(packer, order[rank])->position = address;
		address += ROUND_UP(layout_node(&packer->layout, order[rank]).size + 1,
		                    STORE_ALIGNMENT);
	}
	return order;
}

static struct loose_place give_place(void *packer, const struct node *file)
{
	const struct location *location = location_of(packer, file->number);

	return (struct loose_place){location->position, location->stamp};
}

static int write_index(struct packer *packer, const struct file_set *files, time_t listed_time,
                       const struct listing_options *options, struct error *error)
{
	static const uint8_t no_superblock[SQUASHFS_SUPERBLOCK_BYTES];
	AUTO_FREE uint32_t *source_order = NULL;
	struct index_source source = {
		.context = packer,
		.superblock = no_superblock,
		.flags = FOOTER_LOOSE | FOOTER_NO_CHECKSUMS,
		.node_count = packer->layout.node_count,
		.has_source_order = true,
		.identity_seed = files->identity,
		.listed_time = listed_time,
		.node = contents_node,
		.place = give_place,
	};

	if (!files->is_remote &&
	    source_order_records(&packer->source_order, &packer->layout, &source_order) < 0)
		return error_no_memory(error);

	AUTO_FREE uint32_t *disk_order = give_addresses(packer, &source.disk_order_count);
	uint64_t bytes =
		(uint64_t)source.node_count * INDEX_BYTES_PER_NODE + packer->tree.names.count;
	struct output output = {.fd = disk_order
	                                      ? options->open_output(options->context, bytes, error)
	                                      : error_no_memory(error)};

	source.source_order = source_order;
	source.disk_order = disk_order;
	return output.fd < 0 ? output.fd : index_write(&source, &output, error);
}

int listing_write(const struct listing_options *options, struct error *error)
{
	struct file_set *files = options->files;
	static const atomic_int never;
	struct pack_options pack_options = {
		.image = "", .interrupted = options->abandoned ?: &never, .listing = options};
	struct packer packer = {&pack_options, .progress = progress_start()};
	time_t listed_time = time(NULL);

	packer.warnings.progress = packer.progress;
	packer.sources = (struct sources){&packer.tree, &never, .is_single = true,
	                                  .bucket = files->is_remote ? files : NULL};
	progress_phase(packer.progress, "listing", 0, 0);

	int status = tree_init(&packer.tree, UINT32_MAX, error)
	                     ?: sources_add_path(&packer.sources, files->name,
	                                         &(struct stat){.st_mode = S_IFDIR}, error)
	                     ?: (files->is_remote ? scan_bucket : scan_folders)(&packer, error);

	tree_seal(&packer.tree);
	if (status == 0)
		status = layout_build(&packer.layout, &packer.tree, error)
		                 ?: write_index(&packer, files, listed_time, options, error);
	warnings_finish(&packer.warnings);
	progress_stop(packer.progress);
	sources_release(&packer.sources);
	source_order_release(&packer.source_order);
	layout_release(&packer.layout);
	tree_release(&packer.tree);
	return status;
}
