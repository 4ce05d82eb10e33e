/*
 * The stages of a pack:
 *
 *   scan folders -> unpack archives -> lay out the tree -> order and store the files that are
 *   left -> SquashFS tables -> index -> superblock
 */
#include "pack/pack.h"

#include <libgen.h>
#include <sched.h>
#include <string.h>

#include "pack/contents.h"
#include "pack/ingest.h"
#include "pack/scan.h"
#include "pack/unpack.h"

/* More threads than cores, since each also waits for its reads and for its turn to write. */
#define THREADS_PER_CORE 2
#define MIN_DEFAULT_THREADS 4
#define MAX_DEFAULT_THREADS 16

/* For the estimate of an image's size. */
#define TABLE_BYTES_PER_ENTRY 128

struct packing {
	struct packer packer;
	char *image_folder;
	ARRAY(const char *) archives;
	struct output output;
	struct catalog catalog;
	struct layout layout;
	struct order order;
	struct contents contents;
};

static unsigned default_threads(void)
{
	cpu_set_t cores;
	int count =
		sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : MAX_THREADS;

	return CLAMP(THREADS_PER_CORE * count, MIN_DEFAULT_THREADS, MAX_DEFAULT_THREADS);
}

/* The image's disk has room for the data. /tmp is often in memory, and /var/tmp is not. */
static const char *choose_temp_dir(struct packing *packing)
{
	const struct pack_options *options = packing->packer.options;
	const char *usual = getenv("TMPDIR");

	if (options->temp_dir)
		return options->temp_dir;
	if (store_is_url(options->image))
		return usual && *usual ? usual : "/var/tmp";
	packing->image_folder = strdup(options->image);
	return packing->image_folder ? dirname(packing->image_folder) : NULL;
}

static int sort_source(struct packing *packing, const char *path, struct error *error)
{
	struct stat status = {0}, image;

	if (strcmp(path, "-") != 0 && stat(path, &status) < 0)
		return error_set(error, -errno, "cannot read %s", path);
	if (S_ISREG(status.st_mode) && stat(packing->packer.options->image, &image) == 0 &&
	    image.st_dev == status.st_dev && image.st_ino == status.st_ino)
		return error_say(error, -EINVAL, "%s is both a source and the image", path);

	int result = S_ISDIR(status.st_mode) ? array_push(&packing->packer.sources.folders, path)
	                                     : array_push(&packing->archives, path);

	return result < 0 ? error_no_memory(error) : 0;
}

static int open_sink(const struct pack_options *options, uint64_t expected_bytes, struct sink **out,
                     struct error *error)
{
	struct sink_options sink = {
		.replace = options->replace,
		.expected_bytes = expected_bytes,
		.interrupted = options->interrupted,
		.store = options->store,
	};

	return sink_open(options->image, &sink, out, error);
}

/* Finds out now what would otherwise fail after a long scan. */
static int check_destination(const struct packer *packer, struct error *error)
{
	AUTO(sink) sink = NULL;
	int result = open_sink(packer->options, 0, &sink, error);

	if (result < 0 || !packer->options->temp_dir)
		return result;

	AUTO_CLOSE int fd = spool_open_temporary(packer->temp_dir, error);

	return MIN(fd, 0);
}

static int prepare(struct packing *packing, struct error *error)
{
	struct packer *packer = &packing->packer;
	const struct pack_options *options = packer->options;
	int result =
		tree_init(&packer->tree, MIN((uint64_t)options->source_date, UINT32_MAX), error);

	packer->temp_dir = choose_temp_dir(packing);
	if (!packer->temp_dir)
		return error_no_memory(error);
	packer->progress = packer->warnings.progress = options->quiet ? NULL : progress_start();
	packer->sources.tree = &packer->tree;
	packer->sources.interrupted = options->interrupted;
	packer->sources.spool.folder = packing->catalog.records.folder = packer->temp_dir;

	for (size_t i = 0; i < options->exclude_count && result == 0; i++)
		result = excludes_add(&packer->excludes, options->excludes[i], error);
	for (size_t i = 0; i < options->source_count && result == 0; i++)
		result = sort_source(packing, options->sources[i], error);
	packer->sources.folder_is_root = options->source_count == 1 && packing->archives.count == 0;
	return result < 0 ? result : check_destination(packer, error);
}

static int scan(struct packing *packing, struct error *error)
{
	progress_phase(packing->packer.progress, "scanning", 0, 0);
	return scan_folders(&packing->packer, error);
}

static bool add_file_size(const char *path, uint64_t *bytes)
{
	struct stat status;

	if (strcmp(path, "-") == 0 || stat(path, &status) < 0 || !S_ISREG(status.st_mode))
		return false;
	*bytes += status.st_size;
	return true;
}

/* Gives 0 if one of them is a stream. */
static uint64_t measure_archives(const struct packing *packing)
{
	const struct packer *packer = &packing->packer;
	uint64_t bytes = 0;
	bool known = true;

	for (size_t i = 0; i < packing->archives.count; i++)
		known &= add_file_size(packing->archives.items[i], &bytes);
	for (size_t i = 0; i < packer->found_archives.count; i++)
		known &= add_file_size(packer->found_archives.items[i].path, &bytes);
	return known ? bytes : 0;
}

/* An archive's size sets no bound on its image's, so that is left unknown. */
static uint64_t estimate_image_bytes(const struct packing *packing)
{
	const struct tree *tree = &packing->packer.tree;
	uint64_t bytes = 0;

	if (packing->archives.count > 0 || packing->packer.found_archives.count > 0)
		return 0;
	for (size_t i = 0; i < tree->inodes.count; i++)
		bytes += tree->inodes.items[i].size;
	return bytes + bytes / 1000 + 2 * tree->names.count +
	       TABLE_BYTES_PER_ENTRY * tree->entries.count + MIB;
}

static int start_image(struct packing *packing, struct error *error)
{
	static const struct squash_superblock placeholder;
	struct packer *packer = &packing->packer;
	struct data_options data = {
		.output = &packing->output,
		.catalog = &packing->catalog,
		.compression = packer->options->compression,
		.threads = packer->options->threads ?: default_threads(),
		.load = ingest_load,
		.context = &packer->sources,
	};
	int result = open_sink(packer->options, estimate_image_bytes(packing),
	                       &packing->output.sink, error);

	if (result == 0)
		result = output_append(&packing->output, &placeholder, sizeof(placeholder), error);
	return result < 0 ? result : data_open(&data, &packer->data, error);
}

static int compare_found_archives(const void *left, const void *right)
{
	return strcmp(((const struct found_archive *)left)->path,
	              ((const struct found_archive *)right)->path);
}

static int unpack_archives(struct packing *packing, struct error *error)
{
	struct packer *packer = &packing->packer;
	struct found_archive *found = packer->found_archives.items;
	uint32_t first_entry = packer->tree.entries.count;
	int result = 0;

	if (packer->found_archives.count > 1)
		qsort(found, packer->found_archives.count, sizeof(*found), compare_found_archives);
	progress_phase(packer->progress,
	               packer->options->order == ORDER_CHEAPEST ? "packing" : "reading", 0,
	               measure_archives(packing));
	for (size_t i = 0; i < packing->archives.count && result == 0; i++)
		result = unpack_source(packer, packing->archives.items[i], error);
	for (size_t i = 0; i < packer->found_archives.count && result == 0; i++)
		result = unpack_found(packer, &found[i], error);
	if (result == 0)
		unpack_warn_of_links(packer, first_entry);
	return result;
}

static int lay_out(struct packing *packing, struct error *error)
{
	struct packer *packer = &packing->packer;

	excludes_warn_of_unused(&packer->excludes, &packer->warnings);
	warnings_add_clutter(&packer->warnings, &packer->tree);
	progress_phase(packer->progress, "sorting", 0, 0);
	if (packer->options->order != ORDER_LISTED)
		tree_seal(&packer->tree);

	int result = layout_build(&packing->layout, &packer->tree, error);

	if (result == 0)
		result = order_files(packer, &packing->layout, &packing->order, error);
	tree_seal(&packer->tree);
	return result;
}

static int store_files(struct packing *packing, struct error *error)
{
	struct packer *packer = &packing->packer;
	int result = ingest_files(packer, &packing->order, error);

	if (result == 0)
		result = data_finish(packer->data, error);

	/* This makes room for the tables. */
	data_close(TAKE(packer->data));
	sources_release(&packer->sources);
	free(TAKE(packing->order.inodes.items));
	return result;
}

static int finish_image(struct packing *packing, struct error *error)
{
	const struct pack_options *options = packing->packer.options;
	const struct squash_superblock *superblock = &packing->contents.superblock;

	progress_phase(packing->packer.progress, "indexing", 0, 0);
	packing->contents = (struct contents){
		.layout = &packing->layout,
		.catalog = &packing->catalog,
		.temp_dir = packing->packer.temp_dir,
		.creation_time = CLAMP(options->source_date, 0, UINT32_MAX),
	};

	int result = contents_sort(&packing->contents, error);

	if (result == 0)
		result = contents_write_squashfs(&packing->contents, &packing->output, error);
	if (result == 0)
		result = contents_write_index(&packing->contents, &packing->output, error);
	if (result == 0)
		result = interrupt_check(options->interrupted, options->image, error);
	if (result == 0)
		result = sink_commit(packing->output.sink, superblock, sizeof(*superblock), error);
	return result;
}

static void summarize(const struct packing *packing, struct pack_summary *summary)
{
	*summary = (struct pack_summary){
		.copy_count = packing->catalog.copy_count,
		.image_bytes = packing->output.bytes,
	};
	for (uint32_t node = 1; node < packing->layout.node_count; node++) {
		const struct inode *inode = layout_inode(&packing->layout, node);

		summary->file_count += S_ISREG(inode->mode);
		summary->folder_count += S_ISDIR(inode->mode);
		summary->link_count += S_ISLNK(inode->mode);
		if (layout_has_data(&packing->layout, node))
			summary->file_bytes += inode->size;
	}
}

static void release(struct packing *packing)
{
	struct packer *packer = &packing->packer;

	data_close(packer->data);
	sink_close(packing->output.sink);
	warnings_finish(&packer->warnings);
	progress_stop(packer->progress);
	for (size_t i = 0; i < packer->found_archives.count; i++)
		free(packer->found_archives.items[i].path);
	free(packer->found_archives.items);
	excludes_release(&packer->excludes);
	sources_release(&packer->sources);
	tree_release(&packer->tree);
	catalog_release(&packing->catalog);
	layout_release(&packing->layout);
	free(packing->contents.disk_order);
	free(packing->order.inodes.items);
	free(packing->archives.items);
	free(packing->image_folder);
}

int pack_image(const struct pack_options *options, struct pack_summary *summary,
               struct error *error)
{
	static int (*const stages[])(struct packing *, struct error *) = {
		prepare, scan, start_image, unpack_archives, lay_out, store_files, finish_image,
	};
	struct packing packing = {.packer.options = options};
	int result = 0;

	for (size_t i = 0; i < ARRAY_SIZE(stages) && result == 0; i++)
		result = stages[i](&packing, error);
	if (result == 0)
		summarize(&packing, summary);
	release(&packing);
	return result;
}
