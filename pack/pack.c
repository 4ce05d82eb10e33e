#include "pack/pack.h"

#include <libgen.h>
#include <string.h>

#include "base/thread.h"
#include "image/squashfs.h"
#include "pack/contents.h"
#include "pack/data.h"
#include "pack/ingest.h"
#include "pack/scan.h"
#include "pack/unpack.h"

/* More threads than cores, since each also waits for its reads and for its turn to write. */
#define THREADS_PER_CORE 2
#define MIN_DEFAULT_THREADS 4
#define MAX_DEFAULT_THREADS 16

/* For the estimate of an image's size. */
#define TABLE_BYTES_PER_ENTRY 128

static unsigned default_threads(void)
{
	return CLAMP(THREADS_PER_CORE * thread_processors(), MIN_DEFAULT_THREADS,
	             MAX_DEFAULT_THREADS);
}

/* The image's disk has room for the data. */
static const char *choose_temp_dir(const struct pack_options *options, char *image_copy)
{
	if (options->temp_dir)
		return options->temp_dir;
	return store_is_url(options->image) ? spool_usual_folder() : dirname(image_copy);
}

static int add_prefix(struct packer *packer, const char *url, struct error *error)
{
	const struct pack_options *options = packer->options;

	if (!file_set_is_at(url))
		return error_say(error, -EINVAL,
		                 "a source at a URL must be an s3:// prefix that ends in a slash");
	if (!packer->sources.is_single || options->nested)
		return error_say(error, -EINVAL,
		                 "a prefix must be the only source, and takes no --nested");

	int result = file_set_open(url, &options->store, &packer->bucket, error);

	if (result < 0)
		return result;
	packer->bucket->cancelled = options->interrupted;
	packer->sources.bucket = packer->bucket;
	return sources_add_path(&packer->sources, url, &(struct stat){.st_mode = S_IFDIR}, error);
}

static int add_operand(struct packer *packer, const char *path, struct error *error)
{
	const char *image = packer->options->image, *suffix = strrchr(path, '.');
	struct stat status = {0}, old;

	if (store_is_url(path))
		return add_prefix(packer, path, error);
	if (strcmp(path, "-") != 0 && stat(path, &status) < 0)
		return error_set(error, -errno, "cannot read %s", path);
	if (S_ISREG(status.st_mode) && stat(image, &old) == 0) {
		if (old.st_dev == status.st_dev && old.st_ino == status.st_ino)
			return error_say(error, -EINVAL, "%s is both a source and the image", path);

		/* `pack --force *.npz` must not replace the last of them. */
		if (suffix && strcmp(suffix, strrchr(image, '.') ?: "") == 0)
			return error_say(error, -EINVAL,
			                 "IMAGE comes last, and '%s' looks like a source", image);
	}
	if (S_ISDIR(status.st_mode) ||
	    (S_ISREG(status.st_mode) &&
	     !unpack_is_archive(packer, path, status.st_size, packer->sources.is_single)))
		return sources_add_path(&packer->sources, path, &status, error);
	return sources_add_archive(&packer->sources, path, &status, NO_ENTRY, error);
}

static int open_sink(const struct packer *packer, uint64_t expected_bytes, struct sink **out,
                     struct error *error)
{
	const struct pack_options *options = packer->options;
	struct sink_options sink = {
		.replace = options->replace,
		.expected_bytes = expected_bytes,
		.may_be_larger = packer->sources.archives.count > 0,
		.interrupted = options->interrupted,
		.store = options->store,
	};

	return sink_open(options->image, &sink, out, error);
}

/* Finds out now what would otherwise fail after a long scan. */
static int check_destination(const struct packer *packer, struct error *error)
{
	AUTO(sink) sink = NULL;
	int result = open_sink(packer, 0, &sink, error);

	if (result < 0 || !packer->options->temp_dir)
		return result;

	AUTO_CLOSE int fd = spool_open_temporary(packer->temp_dir, error);

	return MIN(fd, 0);
}

static int prepare(struct packer *packer, struct error *error)
{
	const struct pack_options *options = packer->options;
	int result =
		tree_init(&packer->tree, MIN((uint64_t)options->source_date, UINT32_MAX), error);

	packer->progress = options->quiet ? NULL : progress_start();
	packer->warnings = (struct warnings){.progress = packer->progress};
	packer->sources = (struct sources){&packer->tree,
	                                   options->interrupted,
	                                   {.folder = packer->temp_dir},
	                                   .is_single = options->source_count == 1};
	packer->catalog = (struct catalog){.records.folder = packer->temp_dir};

	for (size_t i = 0; i < options->exclude_count && result == 0; i++)
		result = excludes_add(&packer->excludes, options->excludes[i], error);
	for (size_t i = 0; i < options->source_count && result == 0; i++)
		result = add_operand(packer, options->sources[i], error);
	return result < 0 ? result : check_destination(packer, error);
}

static uint64_t estimate_image_bytes(const struct packer *packer)
{
	const struct tree *tree = &packer->tree;
	uint64_t bytes = packer->sources.archive_bytes;

	for (size_t i = 0; i < tree->inodes.count; i++)
		bytes += tree->inodes.items[i].size;
	return bytes + bytes / 1000 + 2 * tree->names.count +
	       TABLE_BYTES_PER_ENTRY * tree->entries.count + MIB;
}

static int start_image(struct packer *packer, struct error *error)
{
	static const struct squash_superblock placeholder;
	unsigned threads = packer->options->threads
	                           ?: packer->bucket ? MAX_DEFAULT_THREADS
	                                             : default_threads();
	int result = open_sink(packer, estimate_image_bytes(packer), &packer->output.sink, error);

	if (result == 0)
		result = output_append(&packer->output, &placeholder, sizeof(placeholder), error);
	return result < 0 ? result : data_open(packer, threads, &packer->data, error);
}

static int lay_out(struct packer *packer, struct error *error)
{
	struct tree *tree = &packer->tree;

	/* A root that no source describes has the time of its first entry. */
	if (!packer->sources.folder_is_root && tree->entries.count > 1 &&
	    tree_inode(tree, ROOT_ENTRY)->mtime == 0)
		tree_describe_folder(tree, ROOT_ENTRY,
		                     &(struct stat){.st_mode = tree_inode(tree, ROOT_ENTRY)->mode,
		                                    .st_mtime = tree_inode(tree, 1)->mtime});
	excludes_warn_of_unused(&packer->excludes, &packer->warnings);
	warnings_add_clutter(&packer->warnings, &packer->tree);
	progress_phase(packer->progress, "sorting", 0, 0);
	if (packer->options->order != ORDER_LISTED)
		tree_seal(tree);
	return layout_build(&packer->layout, tree, error);
}

static int store_files(struct packer *packer, struct error *error)
{
	struct order order = {0};
	int result = order_files(packer, &order, error);

	tree_seal(&packer->tree);
	if (result == 0)
		result = ingest_files(packer, &order, error);
	if (result == 0)
		result = data_finish(packer->data, error);

	/* This makes room for the tables. */
	data_close(TAKE(packer->data));
	sources_release(&packer->sources);
	free(order.inodes.items);
	return result;
}

static void summarize(const struct packer *packer, bool source_is_unsorted,
                      struct pack_summary *summary)
{
	*summary = (struct pack_summary){
		.copy_count = packer->catalog.copy_count,
		.image_bytes = packer->output.bytes,
		.source_is_unsorted = source_is_unsorted,
	};
	for (uint32_t number = 1; number < packer->layout.node_count; number++) {
		struct node node = layout_node(&packer->layout, number);

		summary->file_count += S_ISREG(node.mode);
		summary->folder_count += S_ISDIR(node.mode);
		summary->link_count += S_ISLNK(node.mode);
		summary->file_bytes += node_has_data(&node) ? node.size : 0;
	}
}

static void release(struct packer *packer)
{
	data_close(packer->data);
	sink_close(packer->output.sink);
	warnings_finish(&packer->warnings);
	progress_stop(packer->progress);
	excludes_release(&packer->excludes);
	sources_release(&packer->sources);
	source_order_release(&packer->source_order);
	tree_release(&packer->tree);
	catalog_release(&packer->catalog);
	layout_release(&packer->layout);
	file_set_close(packer->bucket);
}

int pack_image(const struct pack_options *options, struct pack_summary *summary,
               struct error *error)
{
	AUTO_FREE char *image_copy = strdup(options->image);

	if (!image_copy)
		return error_no_memory(error);

	struct packer packer = {options, .temp_dir = choose_temp_dir(options, image_copy)};
	AUTO_FREE uint32_t *source_order = NULL;
	int result = prepare(&packer, error);

	progress_phase(packer.progress, "scanning", 0, 0);
	if (result == 0)
		result = (packer.bucket ? scan_bucket : scan_folders)(&packer, error);
	if (result == 0)
		result = start_image(&packer, error);
	if (result == 0)
		result = unpack_archives(&packer, error);
	if (result == 0)
		result = lay_out(&packer, error);
	if (result == 0)
		result = store_files(&packer, error);
	if (result == 0 && !options->omits_source_order && !packer.bucket &&
	    source_order_records(&packer.source_order, &packer.layout, &source_order) < 0)
		result = error_no_memory(error);
	if (result == 0)
		result = contents_write(&packer, source_order, error);
	if (result == 0)
		summarize(&packer, source_order, summary);
	release(&packer);
	return result;
}
