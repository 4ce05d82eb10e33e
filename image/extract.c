/*
 * In passes: the folders; the files with data, in the order of the disk; the other inodes; the hard
 * links; and last the folders' modes and times, which the others would disturb or be stopped by.
 */
#include "image/extract.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/io.h"
#include "base/log.h"
#include "image/file_scan.h"
#include "image/walk.h"

/* The folder that was last written into. */
struct place {
	uint32_t folder;
	int fd;
};

struct extractor {
	struct index *index;
	struct file_scan *files;
	struct progress *progress;
	const char *name;
	int root_fd;
	struct place place, link_place;
	uint64_t lost_count;
	uint64_t device_count;
};

/* A node's name, and the open folder that holds it. */
struct location {
	int fd;
	char name[MAX_NAME_BYTES + 1];
};

/* Goes down from the root one name at a time, so that no link is followed. */
static int open_folder(struct extractor *extractor, uint32_t number)
{
	ARRAY(struct node) chain = {0};
	AUTO_CLOSE int fd = fcntl(extractor->root_fd, F_DUPFD_CLOEXEC, 0);
	int status = fd < 0 ? -errno : 0;

	for (struct node node = {.parent = number}; status == 0 && node.parent != ROOT_NODE;) {
		status = index_node(extractor->index, node.parent, &node);
		if (status == 0)
			status = array_push(&chain, node);
	}
	while (status == 0 && chain.count > 0) {
		AUTO_CLOSE int parent_fd = take_descriptor(&fd);
		char name[MAX_NAME_BYTES + 1];

		status = index_name(extractor->index, &chain.items[--chain.count], name);
		if (status == 0) {
			fd = openat(parent_fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
			status = fd < 0 ? -errno : 0;
		}
	}
	free(chain.items);
	return status < 0 ? status : take_descriptor(&fd);
}

static int locate(struct extractor *extractor, struct place *place, const struct node *node,
                  struct location *location)
{
	if (place->fd < 0 || place->folder != node->parent) {
		cleanup_descriptor(&place->fd);
		*place = (struct place){node->parent, open_folder(extractor, node->parent)};
	}
	location->fd = place->fd;
	return place->fd < 0 ? place->fd : index_name(extractor->index, node, location->name);
}

static int failed(struct extractor *extractor, int status, const struct node *node,
                  struct error *error)
{
	char path[PATH_MAX];

	if (index_path(extractor->index, node->number, path) < 0)
		return error_set(error, status, "cannot write into %s", extractor->name);
	return error_set(error, status, "cannot write %s/%s", extractor->name, path);
}

static int result_of(int returned)
{
	return returned < 0 ? -errno : 0;
}

static void times_of(const struct node *node, struct timespec times[2])
{
	times[0] = times[1] = (struct timespec){.tv_sec = node->mtime};
}

/* An image has no owners, so a set-id bit would lend out the rights of whoever extracts it. */
static mode_t permissions_of(const struct node *node)
{
	return node->mode & (S_ISDIR(node->mode) ? ALLPERMS : ACCESSPERMS);
}

static int set_attributes(int fd, const struct node *node)
{
	struct timespec times[2];

	times_of(node, times);
	return fchmod(fd, permissions_of(node)) < 0 ? -errno : result_of(futimens(fd, times));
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

static int make_folder(void *context, const struct node *node, UNUSED const char *path,
                       struct error *error)
{
	struct extractor *extractor = context;
	struct location location;

	if (!S_ISDIR(node->mode))
		return 0;

	int status = locate(extractor, &extractor->place, node, &location);

	if (status == 0)
		status = result_of(mkdirat(location.fd, location.name, S_IRWXU));
	return status < 0 ? failed(extractor, status, node, error) : 0;
}

static int fill_file(struct extractor *extractor, const struct node *file, int fd,
                     struct error *error)
{
	struct file_block current = {0};
	int status = 0;

	for (uint64_t number = 0; status == 0 && number < node_block_count(file); number++) {
		status = file_scan_read(extractor->files, file, number, &current, error);
		if (status < 0)
			return status;
		if (current.data)
			status = io_write_at(fd, current.data, current.block.bytes,
			                     number * node_block_bytes(file));
	}
	if (status == 0 && current.block.codec == CODEC_HOLE)
		status = result_of(ftruncate(fd, file->size));
	if (status == 0)
		status = set_attributes(fd, file);
	return status < 0 ? failed(extractor, status, file, error) : 0;
}

/* Leaves the whole file or none. Damage is not an error here: the scan remembers it. */
static int make_file(struct extractor *extractor, const struct node *file,
                     const struct location *location, struct error *error)
{
	int fd =
		openat(location->fd, location->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return failed(extractor, -errno, file, error);

	int status = fill_file(extractor, file, fd, error);

	if (close(fd) < 0 && status == 0)
		status = failed(extractor, -errno, file, error);
	if (status < 0)
		unlinkat(location->fd, location->name, 0);
	return file_scan_found_damage(extractor->files, file) ? 0 : status;
}

static int make_files_on_disk(struct extractor *extractor, struct error *error)
{
	struct node file;
	int status = 0;

	while (status == 0 && file_scan_next(extractor->files, &file)) {
		struct location location;

		status = locate(extractor, &extractor->place, &file, &location);
		if (status == 0)
			status = make_file(extractor, &file, &location, error);
		else if (index_has_failed(extractor->index))
			status = 0; /* damage hides its name, and the next pass will say so */
		else
			status = failed(extractor, status, &file, error);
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

/* A symbolic link, a pipe or a socket. */
static int make_special(const struct node *node, const char *target,
                        const struct location *location)
{
	struct timespec times[2];
	int returned = S_ISLNK(node->mode)
	                       ? symlinkat(target, location->fd, location->name)
	                       : mknodat(location->fd, location->name,
	                                 (node->mode & S_IFMT) | permissions_of(node), 0);

	times_of(node, times);
	if (returned < 0)
		return -errno;
	return result_of(utimensat(location->fd, location->name, times, AT_SYMLINK_NOFOLLOW));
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
	struct location location;
	int status = 0;

	extractor->device_count += is_device(node);
	if (S_ISDIR(node->mode) || is_device(node) || node->inode != node->number)
		return 0;
	if (S_ISLNK(node->mode) && index_target(extractor->index, node, target) < 0)
		return leave_out(extractor, path);

	if (!file_scan_has_visited(extractor->files, node)) {
		status = locate(extractor, &extractor->place, node, &location);
		if (status == 0 && !S_ISREG(node->mode))
			status = make_special(node, target, &location);
		if (status < 0)
			return failed(extractor, status, node, error);
		if (S_ISREG(node->mode))
			status = make_file(extractor, node, &location, error);
	}
	return file_scan_found_damage(extractor->files, node) ? leave_out(extractor, path) : status;
}

static int make_hard_link(void *context, const struct node *node, const char *path,
                          struct error *error)
{
	struct extractor *extractor = context;
	struct location first, further;
	struct node inode;

	if (is_device(node) || node->inode == node->number)
		return 0;
	if (file_scan_found_damage(extractor->files, node) ||
	    index_inode(extractor->index, node, &inode) < 0)
		return leave_out(extractor, path);

	int status = locate(extractor, &extractor->link_place, &inode, &first);

	if (status == 0)
		status = locate(extractor, &extractor->place, node, &further);
	if (status == 0)
		status = result_of(linkat(first.fd, first.name, further.fd, further.name, 0));
	if (status < 0 && index_has_failed(extractor->index))
		return leave_out(extractor, path);
	return status < 0 ? failed(extractor, status, node, error) : 0;
}

static int finish_folder(void *context, const struct node *folder, UNUSED const char *path,
                         struct error *error)
{
	struct extractor *extractor = context;
	struct location location;
	int status = locate(extractor, &extractor->place, folder, &location);

	if (status == 0) {
		AUTO_CLOSE int fd = openat(location.fd, location.name,
		                           O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

		status = fd < 0 ? -errno : set_attributes(fd, folder);
	}
	return status < 0 ? failed(extractor, status, folder, error) : 0;
}

static int run_passes(struct extractor *extractor, const struct node *root, struct error *error)
{
	const struct visitor before_data[] = {
		{extractor, .visit = refuse_existing, .one_level = true},
		{extractor, .visit = make_folder},
	};
	const struct visitor after_data[] = {
		{extractor, .visit = make_inode, .incomplete = report_folder},
		{extractor, .visit = make_hard_link},
		{extractor, .leave = finish_folder},
	};
	int status = 0;

	for (size_t i = 0; status == 0 && i < ARRAY_SIZE(before_data); i++)
		status = walk_tree(extractor->index, root, &before_data[i], error);
	if (status == 0)
		status = make_files_on_disk(extractor, error);
	for (size_t i = 0; status == 0 && i < ARRAY_SIZE(after_data); i++)
		status = walk_tree(extractor->index, root, &after_data[i], error);
	cleanup_descriptor(&extractor->place.fd);
	cleanup_descriptor(&extractor->link_place.fd);
	return status;
}

int extract_image(struct image *image, const char *folder, struct progress *progress,
                  struct error *error)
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

	AUTO(file_scan) files = file_scan_new(image, progress, "extracting");
	struct extractor extractor = {
		image->index, files, progress, folder, root_fd, .place.fd = -1, .link_place.fd = -1,
	};
	int status = files ? run_passes(&extractor, &root, error) : error_no_memory(error);

	if (status < 0)
		return status;
	progress_erase(progress);
	if (extractor.device_count > 0)
		log_warning("device files left out: %" PRIu64, extractor.device_count);
	status = created ? set_attributes(root_fd, &root) : 0;
	if (status < 0)
		return error_set(error, status, "cannot set the mode of %s", folder);
	if (extractor.lost_count > 0)
		return error_say(error, -EIO,
		                 "%s is damaged; all but what is named above was extracted",
		                 store_name(image->store));
	return 0;
}
