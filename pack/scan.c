#include "pack/scan.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "image/format.h"
#include "pack/links.h"
#include "pack/members.h"

/* A file that has more than one name. */
struct shared_file {
	uint64_t identity[2]; /* device and inode number */
	uint32_t inode;
};

struct scan {
	struct packer *packer;
	struct error *error;
	bool image_exists;
	struct stat image;
	ARRAY(struct shared_file) shared_files;
	struct lookup shared_by_identity;
	ARRAY(uint32_t) folders; /* still to be listed, the last first */
	ARRAY(uint32_t) links;   /* still to be checked */
};

struct listed_name {
	uint64_t inode_number;
	size_t offset;
};

struct listing {
	ARRAY(struct listed_name) entries;
	ARRAY(char) names;
};

struct wanted_file {
	const struct scan *scan;
	struct shared_file file;
};

static uint64_t hash_of_identity(const struct shared_file *file)
{
	return XXH3_64bits(file->identity, sizeof(file->identity));
}

static uint64_t hash_of_shared_file(const void *context, uint32_t item)
{
	return hash_of_identity(&((const struct scan *)context)->shared_files.items[item]);
}

static bool is_wanted_file(const void *context, uint32_t item)
{
	const struct wanted_file *wanted = context;

	return memcmp(wanted->scan->shared_files.items[item].identity, wanted->file.identity,
	              sizeof(wanted->file.identity)) == 0;
}

/* Gives the inode for @status: a new one, or that of an earlier hard link. */
static int make_inode(struct scan *scan, const struct stat *status, const char *target,
                      uint32_t *inode)
{
	struct wanted_file wanted = {scan, {{status->st_dev, status->st_ino}, 0}};
	bool shared = S_ISREG(status->st_mode) && status->st_nlink > 1;
	uint32_t item;

	if (shared && lookup_find(&scan->shared_by_identity, hash_of_identity(&wanted.file),
	                          is_wanted_file, &wanted, &item)) {
		*inode = scan->shared_files.items[item].inode;
		return 0;
	}

	int result = tree_add_inode(&scan->packer->tree, status, target, inode, scan->error);

	if (result < 0 || !shared)
		return result;
	wanted.file.inode = *inode;
	item = scan->shared_files.count;
	if (array_push(&scan->shared_files, wanted.file) < 0 ||
	    lookup_add(&scan->shared_by_identity, item, hash_of_shared_file, scan) < 0)
		return error_no_memory(scan->error);
	return 0;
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

static int note_archive(struct scan *scan, uint32_t parent, const char *path)
{
	AUTO_FREE char *copy = strdup(path);

	if (!copy ||
	    array_push(&scan->packer->found_archives, (struct found_archive){copy, parent}) < 0)
		return error_no_memory(scan->error);
	copy = NULL;
	return 0;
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
	if (packer->options->nested && S_ISREG(followed.st_mode) && members_stem_bytes(name))
		return note_archive(scan, parent, path);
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

static int read_listing(DIR *folder, struct listing *listing)
{
	for (;;) {
		errno = 0;

		const struct dirent *found = readdir(folder);

		if (!found)
			return -errno;
		if (strcmp(found->d_name, ".") == 0 || strcmp(found->d_name, "..") == 0)
			continue;

		size_t offset = listing->names.count, bytes = strlen(found->d_name) + 1;

		if (array_reserve(&listing->names, offset + bytes) < 0 ||
		    array_push(&listing->entries, (struct listed_name){found->d_ino, offset}) < 0)
			return -ENOMEM;
		memcpy(listing->names.items + offset, found->d_name, bytes);
		listing->names.count += bytes;
	}
}

static int compare_inode_numbers(const void *left, const void *right)
{
	const struct listed_name *a = left, *b = right;

	return (a->inode_number > b->inode_number) - (a->inode_number < b->inode_number);
}

/* Turns round the folders from @first on, so that they are taken off the end in the order met. */
static void reverse_folders(struct scan *scan, size_t first)
{
	uint32_t *folders = scan->folders.items;

	for (size_t low = first, high = scan->folders.count; low + 1 < high; low++, high--) {
		uint32_t kept = folders[low];

		folders[low] = folders[high - 1];
		folders[high - 1] = kept;
	}
}

/* Names come in the order of their hashes. In the order of their inodes, a disk need not seek. */
static int list_folder(struct scan *scan, uint32_t entry)
{
	char path[SOURCE_PATH_BYTES + NAME_MAX + 2];
	DIR *folder = opendir(sources_path(&scan->packer->sources, entry, path));
	struct listing listing = {0};
	size_t earlier_folders = scan->folders.count;

	if (!folder)
		return error_set(scan->error, -errno, "cannot read %s", path);

	int result = read_listing(folder, &listing);

	if (result < 0)
		result = error_set(scan->error, result, "cannot read %s", path);
	else if (listing.entries.count > 1)
		qsort(listing.entries.items, listing.entries.count, sizeof(*listing.entries.items),
		      compare_inode_numbers);

	char *name = strchr(path, '\0');

	if (name[-1] != '/')
		*name++ = '/';
	for (size_t i = 0; i < listing.entries.count && result == 0; i++) {
		snprintf(name, NAME_MAX + 2, "%s",
		         listing.names.items + listing.entries.items[i].offset);
		result = interrupt_check(scan->packer->options->interrupted, path, scan->error);
		if (result == 0)
			result = visit(scan, entry, dirfd(folder), name, path);
	}
	reverse_folders(scan, earlier_folders);
	free(listing.entries.items);
	free(listing.names.items);
	closedir(folder);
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
	packer->tree.entries.items[entry].inode = inode;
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
	while (scan->links.count > 0 && scan->folders.count == 0 && result == 0)
		result = resolve_link(scan, scan->links.items[--scan->links.count]);
	return result;
}

/* The name that a source folder has in the image: as typed, unless that is "." or "..". */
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
		                 "two source folders are named %s; the second is %s", name, path);
	return add_entry(scan, ROOT_ENTRY, name, &status, NULL);
}

int scan_folders(struct packer *packer, struct error *error)
{
	struct scan scan = {.packer = packer, .error = error};
	int result = 0;

	scan.image_exists = stat(packer->options->image, &scan.image) == 0;
	for (size_t i = 0; i < packer->sources.folders.count && result == 0; i++)
		result = add_source(&scan, packer->sources.folders.items[i]);
	while (result == 0 && scan.folders.count + scan.links.count > 0)
		result = scan.folders.count
		                 ? list_folder(&scan, scan.folders.items[--scan.folders.count])
		                 : resolve_links(&scan);
	free(scan.shared_files.items);
	lookup_clear(&scan.shared_by_identity);
	free(scan.folders.items);
	free(scan.links.items);
	return result;
}
