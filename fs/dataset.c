#include "fs/dataset.h"

#include <libgen.h>
#include <string.h>

#include "base/io.h"
#include "base/log.h"
#include "base/path_list.h"
#include "fs/process.h"

struct copy_up {
	struct dataset *dataset;
	int fd;
	uint64_t offset;
	int status;
};

static void write_parts(void *context, const struct iovec *parts, int count)
{
	struct copy_up *copy = context;

	for (int i = 0; i < count && copy->status == 0; copy->offset += parts[i++].iov_len)
		copy->status =
			io_write_at(copy->fd, parts[i].iov_base, parts[i].iov_len, copy->offset);
}

static bool is_stopping(void *context)
{
	return ((struct copy_up *)context)->dataset->is_stopping;
}

static int copy_up(void *dataset, const struct node *file, int fd)
{
	struct copy_up copy = {dataset, fd, 0, 0};
	struct cache_read read = {file, .context = &copy, .deliver = write_parts,
	                          .is_abandoned = is_stopping};
	int status = 0;

	while (status == 0 && (read.offset = copy.offset) < file->size) {
		read.length = MIN(file->size - read.offset, MAX_READ_BYTES);
		status = dataset_read(dataset, &read) ?: copy.status;
	}
	return status;
}

static bool lies_inside(const char *path, const char *folder)
{
	return path && path_below(folder, path) && *path_below(folder, path);
}

static int say_not_apart(const char *changes, const char *source, struct error *error)
{
	return error_say(error, -EINVAL, "the folder for changes, %s, must lie apart from %s",
	                 changes, source);
}

/* Before the folder is made: even an empty one in the source would be another class. */
static int open_changes(const char *path, const char *location, struct changes **out,
                        struct error *error)
{
	AUTO_FREE char *source = realpath(location, NULL);
	AUTO_FREE char *copy = strdup(path);
	char *existing = copy, real[PATH_MAX] = "";

	while (existing && strlen(existing) > 1 && !realpath(existing, real))
		existing = dirname(existing);
	return source && path_below(source, real) ? say_not_apart(path, location, error)
	                                          : changes_open(path, out, error);
}

/* A folder would show its own mount point, or what is written would land in the data. */
static int check_places(struct image *image, const char *folder, bool has_changes,
                        struct error *error)
{
	struct image **layers = image->layers.count ? image->layers.items : &image;
	size_t count = MAX(image->layers.count, 1);
	const char *changes = has_changes ? store_name(layers[count - 1]->store) : NULL;
	AUTO_FREE char *mount_point = realpath(folder, NULL);

	for (size_t i = 0; i < count; i++) {
		const char *name = store_name(layers[i]->store);
		AUTO_FREE char *real = realpath(name, NULL);

		if (lies_inside(mount_point, real))
			return error_say(
				error, -EINVAL,
				"%s lies inside %s, which it is to show; name a folder outside it",
				folder, name);
		if (changes && real && name != changes &&
		    (path_below(real, changes) || path_below(changes, real)))
			return say_not_apart(changes, name, error);
	}
	return 0;
}

int dataset_open(const char *location, const char *folder, const struct mount_options *options,
                 uint64_t kernel_files, struct dataset **out, struct error *error)
{
	struct cache_options cache_options = {
		.memory_bytes = options->source.memory_bytes,
		.storage = options->storage,
		.predict = options->predict,
		.trace_file = options->trace_file,
	};
	AUTO(dataset) dataset = calloc(1, sizeof(*dataset));

	if (!dataset)
		return error_no_memory(error);
	dataset->options = options;

	int status = (options->source.changes ? open_changes(options->source.changes, location, &dataset->changes, error) : 0)
	                     ?: source_open_image(location, &options->source, &dataset->image, error)
	                     ?: check_places(dataset->image, folder, dataset->changes, error);

	if (status < 0)
		return status;

	const struct index_summary *summary = index_summary(dataset->image->index);

	/*
	 * A trace must see every access, which it would not if the kernel answered them. And the
	 * kernel may drop what it holds, which for loose objects would cost a billed request each.
	 */
	cache_options.may_hand_off = !options->trace_file && summary->file_count <= kernel_files &&
	                             !(summary->is_loose && store_is_remote(dataset->image->store));
	status = cache_open(dataset->image, &cache_options, &dataset->cache, error);
	if (status < 0)
		return status;
	dataset->lists_as_source = options->listing == LISTING_AS_SOURCE ||
	                           (options->listing == LISTING_AUTO && summary->is_loose);
	if (options->listing == LISTING_AS_SOURCE && !summary->has_source_order)
		log_warning(
			"%s does not record its source's order, so listings are sorted; pack it "
			"again to have listing=source",
			store_name(dataset->image->store));

	struct lower_layers lower = {dataset->image->index, dataset->image->layers.count - 1,
	                             dataset->lists_as_source, dataset, copy_up};

	if (dataset->changes && changes_attach(dataset->changes, lower) < 0)
		return error_no_memory(error);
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
	changes_close(dataset->changes);
	free(dataset);
}

int dataset_node(struct dataset *dataset, uint32_t number, struct node *node)
{
	return dataset->changes ? changes_node(dataset->changes, number, node)
	                        : index_node(dataset->image->index, number, node);
}

int dataset_lookup(struct dataset *dataset, const struct node *folder, const char *name,
                   struct node *node)
{
	if (strlen(name) > MAX_NAME_BYTES)
		return -ENAMETOOLONG;
	return dataset->changes ? changes_lookup(dataset->changes, folder, name, node)
	                        : index_lookup(dataset->image->index, folder, name, node);
}

int dataset_target(struct dataset *dataset, const struct node *link,
                   char target[MAX_TARGET_BYTES + 1])
{
	if (!link->is_changed || !S_ISLNK(link->mode))
		return index_target(dataset->image->index, link, target);

	AUTO_CLOSE int fd = changes_find(dataset->changes, link);
	ssize_t length = fd < 0 ? 0 : readlinkat(fd, "", target, MAX_TARGET_BYTES);

	target[MAX(length, 0)] = '\0';
	return length < 0 ? -errno : MIN(fd, 0);
}

int dataset_path(struct dataset *dataset, const struct node *node, char path[PATH_MAX])
{
	return dataset->changes ? changes_path(dataset->changes, node, path)
	                        : index_path(dataset->image->index, node->number, path);
}

int dataset_attributes(struct dataset *dataset, const struct node *node, struct stat *attributes)
{
	const struct mount_options *options = dataset->options;
	int status = dataset->changes ? changes_stat(dataset->changes, node, attributes) : -ENODATA;

	if (status == 0) {
		attributes->st_ino = inode_number(node->inode);
		attributes->st_uid =
			attributes->st_uid == geteuid() ? options->uid : attributes->st_uid;
		attributes->st_gid =
			attributes->st_gid == getegid() ? options->gid : attributes->st_gid;
	}
	if (status != -ENODATA)
		return status;
	*attributes = (struct stat){
		.st_ino = inode_number(node->inode),
		.st_mode = node->mode,
		.st_nlink = node->links,
		.st_uid = options->uid,
		.st_gid = options->gid,
		.st_size = (off_t)node->size,
		.st_blocks = (blkcnt_t)DIVIDE_UP(node->size, 512),
		.st_blksize = page_bytes(),
	};
	/* Only a shared mount has its modes enforced, and they must not lock out its owner. */
	if (options->allow_other)
		attributes->st_mode |= S_ISDIR(node->mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
	attributes->st_atime = attributes->st_mtime = attributes->st_ctime = node->mtime;
	return 0;
}

struct statvfs dataset_totals(struct dataset *dataset)
{
	const struct index_summary *summary = index_summary(dataset->image->index);
	AUTO_CLOSE int root =
		dataset->changes ? changes_find(dataset->changes, &(struct node){0}) : -1;
	struct statvfs disk = {0};

	if (root >= 0)
		fstatvfs(root, &disk);

	uint64_t free_pages = (uint64_t)disk.f_bavail * disk.f_frsize / COUNTED_PAGE_BYTES;

	return (struct statvfs){
		.f_bsize = COUNTED_PAGE_BYTES,
		.f_frsize = COUNTED_PAGE_BYTES,
		.f_blocks = summary->file_page_count + free_pages,
		.f_bfree = free_pages,
		.f_bavail = free_pages,
		.f_files = summary->node_count + disk.f_ffree,
		.f_ffree = disk.f_ffree,
		.f_namemax = MAX_NAME_BYTES,
	};
}

struct listing {
	entry_visitor *visit;
	void *context;
	uint64_t position;
};

static bool visit_entry(void *context, const struct node *entry, const char *name, uint64_t next)
{
	const struct listing *listing = context;

	return listing->visit(listing->context, entry, name, next + 2);
}

static bool visit_index_entry(void *context, const struct node *entry, const char *name)
{
	return visit_entry(context, entry, name, ++((struct listing *)context)->position);
}

int dataset_list(struct dataset *dataset, const struct node *folder, uint64_t position,
                 entry_visitor *visit, void *context)
{
	struct listing listing = {visit, context, MAX(position, 2) - 2};
	struct node parent;
	int status = position < 2 ? dataset_node(dataset, folder->parent, &parent) : 0;

	if (status < 0 || (position == 0 && !visit(context, folder, ".", 1)) ||
	    (position < 2 && !visit(context, &parent, "..", 2)))
		return status;
	if (dataset->changes)
		return changes_list(dataset->changes, folder, listing.position, visit_entry,
		                    &listing);
	return (dataset->lists_as_source ? index_list_as_source : index_list)(
		dataset->image->index, folder, listing.position, visit_index_entry, &listing);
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
	if (dataset->changes && changes_have(dataset->changes, read->file->inode))
		return -ESTALE;
	if (status != -EINTR && !dataset->is_stopping) {
		if (index_path(dataset->image->index, read->file->number, path) < 0)
			snprintf(path, sizeof(path), "file %u", (unsigned)read->file->number);
		log_error("%s: cannot read %s: %s", store_name(dataset->image->store), path,
		          error.message);

		AUTO_LOCK(&dataset->report_lock);
		snprintf(dataset->failure, sizeof(dataset->failure), "%.400s: %.600s", path,
		         error.message);
	}
	return -EIO;
}
