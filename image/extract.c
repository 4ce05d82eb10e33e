/*
 * In passes: the folders; the files with data, in the order of the disk; the other inodes; the hard
 * links; and last the folders' modes and times, which the others would disturb or be stopped by.
 */
#include "image/extract.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/log.h"
#include "image/file_scan.h"
#include "image/walk.h"

/* The folder that was last written into. */
struct open_folder {
	uint32_t number;
	int fd;
};

struct extractor {
	struct index *index;
	struct file_scan *files;
	struct progress *progress;
	const char *name;
	int root_fd;
	struct open_folder parent, link_parent;
	uint64_t lost_count;
	uint64_t device_count;
	bool has_hard_links;
};

/* Goes down from the root one name at a time, so that no link is followed. */
static int open_parent_of(int root_fd, const char *path)
{
	int fd = fcntl(root_fd, F_DUPFD_CLOEXEC, 0);

	for (const char *slash; fd >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
		AUTO_CLOSE int parent_fd = fd;
		char name[MAX_NAME_BYTES + 1];

		snprintf(name, sizeof(name), "%.*s", (int)(slash - path), path);
		fd = openat(parent_fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	}
	return fd < 0 ? -errno : fd;
}

static int explain(struct extractor *extractor, int code, const char *path, struct error *error)
{
	return error_set(error, code, "cannot write %s/%s", extractor->name, path);
}

/* Lends a descriptor of the folder that holds @node, or gives an error. */
static int parent_of(struct extractor *extractor, struct open_folder *last, const struct node *node,
                     const char *path, struct error *error)
{
	if (last->fd < 0 || last->number != node->parent) {
		cleanup_descriptor(&last->fd);
		*last = (struct open_folder){node->parent,
		                             open_parent_of(extractor->root_fd, path)};
	}
	return last->fd < 0 ? explain(extractor, last->fd, path, error) : last->fd;
}

/* An image has no owners, so a set-id bit would lend out the rights of whoever extracts it. */
static mode_t permissions_of(const struct node *node)
{
	return node->mode & (S_ISDIR(node->mode) ? ALLPERMS : ACCESSPERMS);
}

/* Fails as a system call does. */
static int set_attributes(int fd, const struct node *node)
{
	struct timespec times[2] = {{.tv_sec = node->mtime}, {.tv_sec = node->mtime}};

	return fchmod(fd, permissions_of(node)) < 0 ? -1 : futimens(fd, times);
}

static int refuse_existing(void *context, UNUSED const struct node *node, const char *name,
                           struct error *error)
{
	struct extractor *extractor = context;
	struct stat attributes;

	if (fstatat(extractor->root_fd, name, &attributes, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;
	return error_say(error, -EEXIST, "%s/%s exists already, and extract replaces nothing",
	                 extractor->name, name);
}

static int make_folder(void *context, const struct node *node, const char *path,
                       struct error *error)
{
	struct extractor *extractor = context;

	extractor->has_hard_links |= node->inode != node->number;
	if (!S_ISDIR(node->mode))
		return 0;

	int parent = parent_of(extractor, &extractor->parent, node, path, error);

	if (parent < 0)
		return parent;
	return mkdirat(parent, basename(path), S_IRWXU) < 0
	               ? explain(extractor, -errno, path, error)
	               : 0;
}

static int fill_file(struct extractor *extractor, const struct node *file, const char *path, int fd,
                     struct error *error)
{
	struct file_block current = {0};

	for (uint64_t number = 0; number < node_block_count(file); number++) {
		int status = file_scan_read(extractor->files, file, number, &current, error);

		if (status < 0)
			return status;
		if (current.data)
			status = io_write_at(fd, current.data, current.block.bytes,
			                     number * node_block_bytes(file));
		if (status < 0)
			return explain(extractor, status, path, error);
	}
	if ((current.block.codec == CODEC_HOLE && ftruncate(fd, file->size) < 0) ||
	    set_attributes(fd, file) < 0)
		return explain(extractor, -errno, path, error);
	return 0;
}

/* Leaves the whole file or none. Damage is not an error here: the scan remembers it. */
static int make_file(struct extractor *extractor, int parent, const struct node *file,
                     const char *path, struct error *error)
{
	int fd = openat(parent, basename(path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return explain(extractor, -errno, path, error);

	int status = fill_file(extractor, file, path, fd, error);

	if (close(fd) < 0 && status == 0)
		status = explain(extractor, -errno, path, error);
	if (status < 0)
		unlinkat(parent, basename(path), 0);
	return file_scan_found_damage(extractor->files, file) ? 0 : status;
}

static int make_files_on_disk(struct extractor *extractor, struct error *error)
{
	const struct listed_file *file;
	int status = 0;

	while (status == 0 && (file = file_scan_next(extractor->files))) {
		int parent =
			parent_of(extractor, &extractor->parent, &file->node, file->path, error);

		/* If damage has hidden its folder, the next pass will say so. */
		if (parent >= 0)
			status = make_file(extractor, parent, &file->node, file->path, error);
		else if (!index_has_failed(extractor->index))
			status = parent;
	}
	return status;
}

static void report_lost(struct extractor *extractor, const char *what, const char *path)
{
	extractor->lost_count++;
	progress_erase(extractor->progress);
	log_error("%s: %s", what, path);
}

static int leave_out(struct extractor *extractor, const char *path)
{
	report_lost(extractor, "damaged, and left out", path);
	return 0;
}

static void report_folder(void *context, const char *path)
{
	report_lost(context, "entries lost in folder", path);
}

/* A symbolic link, a pipe or a socket. Fails as a system call does. */
static int make_special(int parent, const struct node *node, const char *name, const char *target)
{
	struct timespec times[2] = {{.tv_sec = node->mtime}, {.tv_sec = node->mtime}};
	int returned =
		S_ISLNK(node->mode)
			? symlinkat(target, parent, name)
			: mknodat(parent, name, (node->mode & S_IFMT) | permissions_of(node), 0);

	return returned < 0 ? -1 : utimensat(parent, name, times, AT_SYMLINK_NOFOLLOW);
}

static bool is_device(const struct node *node)
{
	return S_ISCHR(node->mode) || S_ISBLK(node->mode);
}

/* Gives each inode its first name, unless the scan did. */
static int make_inode(void *context, const struct node *node, const char *path, struct error *error)
{
	struct extractor *extractor = context;
	char target[MAX_TARGET_BYTES + 1] = "";
	int status = 0;

	extractor->device_count += is_device(node);
	if (S_ISDIR(node->mode) || is_device(node) || node->inode != node->number)
		return 0;
	if (S_ISLNK(node->mode) && index_target(extractor->index, node, target) < 0)
		return leave_out(extractor, path);

	if (!file_scan_has_visited(extractor->files, node)) {
		int parent = parent_of(extractor, &extractor->parent, node, path, error);

		if (parent < 0)
			status = parent;
		else if (S_ISREG(node->mode))
			status = make_file(extractor, parent, node, path, error);
		else if (make_special(parent, node, basename(path), target) < 0)
			status = explain(extractor, -errno, path, error);
	}
	return file_scan_found_damage(extractor->files, node) ? leave_out(extractor, path) : status;
}

static int make_hard_link(void *context, const struct node *node, const char *path,
                          struct error *error)
{
	struct extractor *extractor = context;
	char first[PATH_MAX];
	struct node inode;

	if (is_device(node) || node->inode == node->number)
		return 0;
	if (file_scan_found_damage(extractor->files, node) ||
	    index_inode(extractor->index, node, &inode) < 0)
		return leave_out(extractor, path);

	int status = index_path(extractor->index, inode.number, first);
	int from = status < 0 ? status
	                      : parent_of(extractor, &extractor->link_parent, &inode, first, NULL);
	int to = from < 0 ? from : parent_of(extractor, &extractor->parent, node, path, NULL);

	if (to >= 0 && linkat(from, basename(first), to, basename(path), 0) == 0)
		return 0;
	if (index_has_failed(extractor->index))
		return leave_out(extractor, path);
	return explain(extractor, to < 0 ? to : -errno, path, error);
}

static int finish_folder(void *context, const struct node *folder, const char *path,
                         struct error *error)
{
	struct extractor *extractor = context;
	int parent = parent_of(extractor, &extractor->parent, folder, path, error);

	if (parent < 0)
		return parent;

	AUTO_CLOSE int fd =
		openat(parent, basename(path), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	return fd < 0 || set_attributes(fd, folder) < 0 ? explain(extractor, -errno, path, error)
	                                                : 0;
}

static int walk(struct extractor *extractor, const struct node *root, struct visitor visitor,
                struct error *error)
{
	visitor.context = extractor;
	return walk_tree(extractor->index, root, &visitor, error);
}

static int run_passes(struct extractor *extractor, const struct node *root, struct error *error)
{
	struct visitor last = {.visit = make_inode, .incomplete = report_folder};
	int status = walk(extractor, root,
	                  (struct visitor){.visit = refuse_existing, .one_level = true}, error);

	if (status == 0)
		status = walk(extractor, root, (struct visitor){.visit = make_folder}, error);
	if (status == 0)
		status = make_files_on_disk(extractor, error);

	/* A pass may have to read the index anew, and only hard links call for these two. */
	if (status == 0 && extractor->has_hard_links) {
		status = walk(extractor, root, last, error);
		if (status == 0)
			status = walk(extractor, root, (struct visitor){.visit = make_hard_link},
			              error);
		last = (struct visitor){0};
	}
	last.leave = finish_folder;
	if (status == 0)
		status = walk(extractor, root, last, error);
	cleanup_descriptor(&extractor->parent.fd);
	cleanup_descriptor(&extractor->link_parent.fd);
	return status;
}

int extract_image(struct image *image, const char *folder, uint64_t memory_bytes,
                  struct progress *progress, struct error *error)
{
	struct node root;

	if (index_node(image->index, ROOT_NODE, &root) < 0)
		return error_say(error, -EIO, "cannot read the tree of %s",
		                 store_name(image->store));

	bool created = mkdir(folder, S_IRWXU) == 0;

	if (!created && errno != EEXIST)
		return error_set(error, -errno, "cannot create %s", folder);

	AUTO_CLOSE int root_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (root_fd < 0)
		return error_set(error, -errno, "cannot open %s", folder);

	AUTO(file_scan) files = file_scan_new(image, memory_bytes, true, progress, "extracting");
	struct extractor extractor = {
		image->index,         files, progress, folder, root_fd, .parent.fd = -1,
		.link_parent.fd = -1,
	};
	int status = files ? run_passes(&extractor, &root, error) : error_no_memory(error);

	if (status < 0)
		return status;
	progress_erase(progress);
	if (extractor.device_count > 0)
		log_warning("device files left out: %" PRIu64, extractor.device_count);
	if (created && set_attributes(root_fd, &root) < 0)
		return error_set(error, -errno, "cannot set the mode of %s", folder);
	if (extractor.lost_count > 0)
		return error_say(error, -EIO,
		                 "%s is damaged; all but what is named above was extracted",
		                 store_name(image->store));
	return 0;
}
