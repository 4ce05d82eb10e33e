#include "pack/scan.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "image/format.h"
#include "pack/copies.h"
#include "pack/file_type.h"
#include "pack/links.h"
#include "pack/unpack.h"

struct scan {
	struct packer *packer;
	struct error *error;
	bool image_exists;
	struct stat image;
	struct copies hard_links; /* files that have more than one name, by device and number */
	ARRAY(uint32_t) linked_inodes; /* of each of those */
	ARRAY(uint32_t) folders;
	size_t listed_count;   /* of the folders */
	ARRAY(uint32_t) links; /* still to be checked */
};

/* Gives the inode for @status: a new one, or that of an earlier hard link. */
static int make_inode(struct scan *scan, const struct stat *status, const char *target,
                      uint32_t *inode)
{
	uint64_t identity[] = {status->st_dev, status->st_ino};
	uint32_t first;

	if (S_ISREG(status->st_mode) && status->st_nlink > 1) {
		XXH128_hash_t digest = copies_digest(&scan->hard_links, identity, sizeof(identity));

		if (copies_find(&scan->hard_links, digest, &first)) {
			*inode = scan->linked_inodes.items[first];
			return 0;
		}
		if (copies_add(&scan->hard_links, digest, &first) < 0 ||
		    array_push(&scan->linked_inodes, scan->packer->tree.inodes.count) < 0)
			return error_no_memory(scan->error);
	}
	return tree_add_inode(&scan->packer->tree, status, target, inode, scan->error);
}

/* Notes what is left to do for an entry that has just got its inode. */
static int follow_up(struct scan *scan, uint32_t entry, const struct stat *status)
{
	struct packer *packer = scan->packer;
	bool is_new = packer->tree.entries.items[entry].inode == packer->tree.inodes.count - 1;

	if (S_ISREG(status->st_mode)) {
		progress_add(packer->progress, 1, 0);
		return is_new ? sources_note_file(&packer->sources, entry, status, scan->error) : 0;
	}

	int result = S_ISDIR(status->st_mode) ? array_push(&scan->folders, entry)
	                                      : array_push(&scan->links, entry);

	return result < 0 ? error_no_memory(scan->error) : 0;
}

static int add_entry(struct scan *scan, uint32_t parent, const char *name,
                     const struct stat *status, const char *target)
{
	uint32_t inode, entry = NO_ENTRY;
	int result = make_inode(scan, status, target, &inode);

	if (result == 0)
		result = tree_add_entry(&scan->packer->tree, parent, name, strlen(name), inode,
		                        &entry, scan->error);
	return result < 0 ? result : follow_up(scan, entry, status);
}

static bool is_the_image(const struct scan *scan, const struct stat *status)
{
	return scan->image_exists && status->st_dev == scan->image.st_dev &&
	       status->st_ino == scan->image.st_ino;
}

/* @path ends with @name, which is in @parent, which is open as @fd. */
static int visit(struct scan *scan, uint32_t parent, int fd, const char *name, const char *path)
{
	struct packer *packer = scan->packer;
	char target[MAX_TARGET_BYTES + 2] = "";
	struct stat status, followed;
	int result = fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ? -errno : 0;

	if (result < 0)
		status.st_mode = 0;
	if (!S_ISLNK(status.st_mode) || fstatat(fd, name, &followed, 0) < 0)
		followed = status;
	if (excludes_match(&packer->excludes, &packer->tree, parent, name, strlen(name),
	                   S_ISDIR(followed.st_mode)))
		return 0;
	if (S_ISLNK(status.st_mode) && readlinkat(fd, name, target, sizeof(target) - 1) < 0)
		result = -errno;
	if (result < 0)
		return error_set(scan->error, result, "cannot read %s", path);

	if (is_the_image(scan, &followed))
		return 0;
	if (packer->options->nested && S_ISREG(followed.st_mode) && file_type_stem_bytes(name) &&
	    unpack_is_archive(packer, path, followed.st_size, false))
		return sources_add_archive(&packer->sources, path, &followed, parent, scan->error);
	if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode) && !S_ISLNK(status.st_mode)) {
		warnings_add(&packer->warnings, WARNING_SPECIAL_FILE,
		             "leaving out %s: it is a device, FIFO or socket", path);
		return 0;
	}
	result = add_entry(scan, parent, name, &status, *target ? target : NULL);
	if (result < 0)
		error_prefix(scan->error, "%s", path);
	return result;
}

static int is_child(const struct dirent *found)
{
	return strcmp(found->d_name, ".") != 0 && strcmp(found->d_name, "..") != 0;
}

static int compare_inode_numbers(const struct dirent **a, const struct dirent **b)
{
	return ((*a)->d_ino > (*b)->d_ino) - ((*a)->d_ino < (*b)->d_ino);
}

/* Names come in the order of their hashes. In the order of their inodes, a disk need not seek. */
static int list_folder(struct scan *scan, uint32_t entry)
{
	char path[SOURCE_PATH_BYTES + NAME_MAX + 2];
	AUTO_CLOSE int fd = open(sources_path(&scan->packer->sources, entry, path),
	                         O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO_FREE struct dirent **children = NULL;
	int count = fd < 0 ? -1 : scandir(path, &children, is_child, compare_inode_numbers);
	int result = count < 0 ? error_set(scan->error, -errno, "cannot read %s", path) : 0;
	char *name = strchr(path, '\0');

	if (name[-1] != '/')
		*name++ = '/';
	for (int i = 0; i < count; i++) {
		AUTO_FREE struct dirent *child = children[i];

		snprintf(name, NAME_MAX + 2, "%s", child->d_name);
		if (result == 0)
			result = interrupt_check(scan->packer->options->interrupted, path,
			                         scan->error);
		if (result == 0)
			result = visit(scan, entry, fd, name, path);
	}
	return result;
}

static int resolve_link(struct scan *scan, uint32_t entry)
{
	struct packer *packer = scan->packer;
	struct stat status;
	uint32_t inode;
	bool replace = false;
	int result = links_check(packer, entry, &replace, &status, scan->error);

	if (result < 0 || !replace)
		return result;
	result = make_inode(scan, &status, NULL, &inode);
	if (result < 0)
		return result;
	tree_set_inode(&packer->tree, entry, inode);
	return follow_up(scan, entry, &status);
}

/* Others may lead through a link that plainly leaves the tree, so those are resolved first. */
static int resolve_links(struct scan *scan)
{
	size_t waiting = 0, count = scan->links.count;
	int result = 0;

	for (size_t i = 0; i < count && result == 0; i++) {
		uint32_t entry = scan->links.items[i];

		if (links_leaves_tree(&scan->packer->tree, entry))
			result = resolve_link(scan, entry);
		else
			scan->links.items[waiting++] = entry;
	}
	scan->links.count = waiting;
	while (scan->links.count > 0 && scan->listed_count == scan->folders.count && result == 0)
		result = resolve_link(scan, scan->links.items[--scan->links.count]);
	return result;
}

/* The name that a source has in the image: as typed, unless that is "." or "..". */
static char *name_of_source(const char *path)
{
	size_t end = strlen(path);

	while (end > 0 && path[end - 1] == '/')
		end--;

	const char *slash = memrchr(path, '/', end), *name = slash ? slash + 1 : path;
	size_t bytes = path + end - name;

	if (bytes > 2 || strspn(name, ".") < bytes)
		return strndup(name, bytes);

	AUTO_FREE char *real = realpath(path, NULL);

	return real ? strdup(strrchr(real, '/') + 1) : NULL;
}

static int add_source(struct scan *scan, const char *path)
{
	struct tree *tree = &scan->packer->tree;
	struct stat status;

	if (stat(path, &status) < 0)
		return error_set(scan->error, -errno, "cannot read %s", path);
	if (scan->packer->sources.folder_is_root) {
		tree_describe_folder(tree, ROOT_ENTRY, &status);
		return follow_up(scan, ROOT_ENTRY, &status);
	}

	AUTO_FREE char *name = name_of_source(path);

	if (!name || !*name)
		return error_say(scan->error, -EINVAL, "%s has no name to go by in the image",
		                 path);
	if (tree_find(tree, ROOT_ENTRY, name, strlen(name)) != NO_ENTRY)
		return error_say(scan->error, -EEXIST,
		                 "two source %s are named %s; the second is %s",
		                 S_ISDIR(status.st_mode) ? "folders" : "files", name, path);
	return add_entry(scan, ROOT_ENTRY, name, &status, NULL);
}

int scan_folders(struct packer *packer, struct error *error)
{
	struct scan scan = {.packer = packer, .error = error};
	size_t operand_archives = packer->sources.archives.count;
	int result = 0;

	progress_phase(packer->progress, "scanning", 0, 0);
	copies_init(&scan.hard_links);
	scan.image_exists = stat(packer->options->image, &scan.image) == 0;
	for (size_t i = 0; i < packer->sources.paths.count && result == 0; i++)
		result = add_source(&scan, packer->sources.paths.items[i]);
	while (result == 0 && (scan.listed_count < scan.folders.count || scan.links.count > 0))
		result = scan.listed_count < scan.folders.count
		                 ? list_folder(&scan, scan.folders.items[scan.listed_count++])
		                 : resolve_links(&scan);
	sources_sort_archives(&packer->sources, operand_archives);
	copies_release(&scan.hard_links);
	free(scan.linked_inodes.items);
	free(scan.folders.items);
	free(scan.links.items);
	return result;
}
