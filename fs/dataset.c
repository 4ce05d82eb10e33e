#include "fs/dataset.h"

#include <string.h>

#include "base/log.h"
#include "fs/process.h"

int dataset_open(const char *location, const struct mount_options *options, uint64_t kernel_files,
                 struct dataset **out, struct error *error)
{
	struct cache_options cache_options = {
		.memory_bytes = options->memory_bytes,
		.storage = options->storage,
		.predict = options->predict,
		.trace_file = options->trace_file,
	};
	AUTO(dataset) dataset = calloc(1, sizeof(*dataset));

	if (!dataset)
		return error_no_memory(error);
	dataset->options = options;

	int status = image_open(location, &options->store, &dataset->image, error);

	if (status < 0)
		return status;
	/* A trace must see every access, which it would not if the kernel answered them. */
	cache_options.may_hand_off =
		!options->trace_file &&
		index_summary(dataset->image->index)->file_count <= kernel_files;
	status = cache_open(dataset->image, &cache_options, &dataset->cache, error);
	if (status < 0)
		return status;
	if (options->lists_as_source && !index_summary(dataset->image->index)->has_source_order)
		log_warning(
			"%s does not record its source's order, so listings are sorted; pack it "
			"again to have listing=source",
			store_name(dataset->image->store));
	*out = TAKE(dataset);
	return 0;
}

void dataset_stop(struct dataset *dataset)
{
	dataset->is_stopping = true;
	image_cancel(dataset->image);
}

void dataset_close(struct dataset *dataset)
{
	if (!dataset)
		return;
	cache_close(dataset->cache);
	image_close(dataset->image);
	free(dataset);
}

int dataset_node(struct dataset *dataset, uint32_t number, struct node *node)
{
	return index_node(dataset->image->index, number, node);
}

int dataset_lookup(struct dataset *dataset, const struct node *folder, const char *name,
                   struct node *node)
{
	if (strlen(name) > MAX_NAME_BYTES)
		return -ENAMETOOLONG;
	return index_lookup(dataset->image->index, folder, name, node);
}

int dataset_target(struct dataset *dataset, const struct node *link,
                   char target[MAX_TARGET_BYTES + 1])
{
	return index_target(dataset->image->index, link, target);
}

struct stat dataset_attributes(const struct dataset *dataset, const struct node *node)
{
	struct stat attributes = {
		.st_ino = inode_number(node->inode),
		.st_mode = node->mode,
		.st_nlink = node->links,
		.st_uid = dataset->options->uid,
		.st_gid = dataset->options->gid,
		.st_size = (off_t)node->size,
		.st_blocks = (blkcnt_t)DIVIDE_UP(node->size, 512),
		.st_blksize = page_bytes(),
	};

	/* Only a shared mount has its modes enforced, and they must not lock out its owner. */
	if (dataset->options->allow_other)
		attributes.st_mode |= S_ISDIR(node->mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
	attributes.st_atime = attributes.st_mtime = attributes.st_ctime = node->mtime;
	return attributes;
}

struct statvfs dataset_totals(const struct dataset *dataset)
{
	const struct index_summary *summary = index_summary(dataset->image->index);

	return (struct statvfs){
		.f_bsize = COUNTED_PAGE_BYTES,
		.f_frsize = COUNTED_PAGE_BYTES,
		.f_blocks = summary->file_page_count,
		.f_files = summary->node_count,
		.f_namemax = MAX_NAME_BYTES,
	};
}

int dataset_list(struct dataset *dataset, const struct node *folder, uint64_t position,
                 index_visitor *visit, void *context)
{
	struct index *index = dataset->image->index;
	struct node parent;
	int status = position < 2 ? index_node(index, folder->parent, &parent) : 0;

	if (status < 0 || (position == 0 && !visit(context, folder, ".")) ||
	    (position < 2 && !visit(context, &parent, "..")))
		return status;
	return (dataset->options->lists_as_source ? index_list_as_source : index_list)(
		index, folder, MAX(position, 2) - 2, visit, context);
}

int dataset_note_open(struct dataset *dataset, const struct node *file, pid_t thread)
{
	struct requester reader = process_identify(thread);

	if (dry_runs_intercept(&dataset->dry_runs, reader.process, file->inode))
		return -ECANCELED;
	cache_note_open(dataset->cache, file, reader);
	return 0;
}

int dataset_read(struct dataset *dataset, const struct cache_read *read)
{
	struct error error;
	char path[PATH_MAX];
	int status = read->length > MAX_READ_BYTES
	                     ? error_say(&error, -EINVAL, "the kernel asks for too much at once")
	                     : cache_read(dataset->cache, read, &error);

	if (status == 0)
		return 0;
	if (status != -EINTR && !dataset->is_stopping) {
		if (index_path(dataset->image->index, read->file->number, path) < 0)
			snprintf(path, sizeof(path), "file %u", (unsigned)read->file->number);
		log_error("%s: cannot read %s: %s", store_name(dataset->image->store), path,
		          error.message);
	}
	return -EIO;
}
