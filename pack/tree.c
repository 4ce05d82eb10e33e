#include "pack/tree.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "image/format.h"

/* As many as Linux follows in one path. */
#define MAX_LINKS_FOLLOWED 40

int tree_init(struct tree *tree, uint32_t latest_time, struct error *error)
{
	*tree = (struct tree){.latest_time = latest_time};
	if (array_push(&tree->inodes, (struct inode){.mode = S_IFDIR | 0755}) < 0 ||
	    array_push(&tree->entries, (struct entry){0}) < 0 || array_reserve(&tree->names, 1) < 0)
		return error_no_memory(error);
	return 0;
}

void tree_release(struct tree *tree)
{
	free(tree->entries.items);
	free(tree->inodes.items);
	free(tree->names.items);
	free(tree->targets.items);
	tree_seal(tree);
}

void tree_seal(struct tree *tree)
{
	lookup_clear(&tree->by_name);
}

static int add_target(struct tree *tree, const char *target, struct inode *link,
                      struct error *error)
{
	size_t bytes = strlen(target);

	if (bytes == 0 || bytes > MAX_TARGET_BYTES)
		return error_say(error, -EINVAL, "a link's target must have 1 to %d bytes",
		                 MAX_TARGET_BYTES);
	if (tree->targets.count + bytes >= UINT32_MAX)
		return error_say(error, -EFBIG, "the links' targets add up to more than 4 GiB");
	if (array_reserve(&tree->targets, tree->targets.count + bytes + 1) < 0)
		return error_no_memory(error);
	link->size = bytes;
	link->mode = S_IFLNK | 0777;
	link->target = tree->targets.count;
	memcpy(tree->targets.items + link->target, target, bytes + 1);
	tree->targets.count += bytes + 1;
	return 0;
}

static uint32_t time_of(const struct tree *tree, const struct stat *status)
{
	return CLAMP((int64_t)status->st_mtime, 0, (int64_t)tree->latest_time);
}

void tree_describe_folder(struct tree *tree, uint32_t entry, const struct stat *status)
{
	struct inode *folder = &tree->inodes.items[tree->entries.items[entry].inode];

	folder->mode = S_IFDIR | (status->st_mode & ALLPERMS);
	folder->mtime = time_of(tree, status);
}

void tree_set_inode(struct tree *tree, uint32_t entry, uint32_t inode)
{
	tree->entries.items[entry].inode = inode;
}

void tree_set_data(struct tree *tree, uint32_t inode, uint32_t data)
{
	tree->inodes.items[inode].data = data;
}

void tree_set_children(struct tree *tree, uint32_t folder, uint32_t first_node, uint32_t count)
{
	tree->inodes.items[tree->entries.items[folder].inode].first = first_node;
	tree->inodes.items[tree->entries.items[folder].inode].size = count;
}

static int too_many_entries(struct error *error)
{
	return error_say(error, -EFBIG, "an image holds at most %d files and folders", MAX_ENTRIES);
}

int tree_add_inode(struct tree *tree, const struct stat *status, const char *target,
                   uint32_t *inode, struct error *error)
{
	struct inode added = {
		.mode = status->st_mode,
		.mtime = time_of(tree, status),
		.data = NO_DATA,
	};

	if (tree->inodes.count > MAX_ENTRIES)
		return too_many_entries(error);
	if (S_ISREG(status->st_mode)) {
		if ((uint64_t)status->st_size > MAX_FILE_BYTES)
			return error_say(error, -EFBIG, "a file must be smaller than 256 TiB");
		added.size = status->st_size;
	}

	int result = target ? add_target(tree, target, &added, error) : 0;

	if (result < 0)
		return result;
	*inode = tree->inodes.count;
	return array_push(&tree->inodes, added) < 0 ? error_no_memory(error) : 0;
}

static size_t path_bytes(const struct tree *tree, uint32_t ancestor, uint32_t entry)
{
	size_t bytes = 0;

	for (; entry != ancestor; entry = tree->entries.items[entry].parent)
		bytes += tree->entries.items[entry].name_bytes + (bytes > 0);
	return bytes;
}

char *tree_path(const struct tree *tree, uint32_t ancestor, uint32_t entry, char path[PATH_MAX])
{
	size_t end = path_bytes(tree, ancestor, entry);

	path[end] = '\0';
	for (; entry != ancestor; entry = tree->entries.items[entry].parent) {
		size_t bytes = tree->entries.items[entry].name_bytes;

		end -= bytes;
		memcpy(path + end, tree_name(tree, entry), bytes);
		if (end > 0)
			path[--end] = '/';
	}
	return path;
}

static uint64_t hash_of_entry(const void *context, uint32_t number)
{
	const struct tree *tree = context;
	const struct entry *entry = &tree->entries.items[number];

	return XXH3_64bits_withSeed(tree_name(tree, number), entry->name_bytes, entry->parent);
}

int tree_add_entry(struct tree *tree, uint32_t parent, const char *name, size_t name_bytes,
                   uint32_t inode, uint32_t *entry, struct error *error)
{
	struct entry added = {tree->names.count, name_bytes, parent, inode};

	if (name_bytes > MAX_NAME_BYTES)
		return error_say(error, -ENAMETOOLONG, "a name may have at most %d bytes",
		                 MAX_NAME_BYTES);
	if (path_bytes(tree, ROOT_ENTRY, parent) + (parent != ROOT_ENTRY) + name_bytes >= PATH_MAX)
		return error_say(error, -ENAMETOOLONG, "a path may have at most %d bytes",
		                 PATH_MAX - 1);
	if (tree->entries.count > MAX_ENTRIES)
		return too_many_entries(error);

	*entry = tree->entries.count;
	if (array_reserve(&tree->names, tree->names.count + name_bytes) < 0 ||
	    array_push(&tree->entries, added) < 0)
		return error_no_memory(error);
	memcpy(tree->names.items + tree->names.count, name, name_bytes);
	tree->names.count += name_bytes;
	return lookup_add(&tree->by_name, *entry, hash_of_entry, tree) < 0 ? error_no_memory(error)
	                                                                   : 0;
}

uint32_t tree_find(const struct tree *tree, uint32_t parent, const char *name, size_t name_bytes)
{
	uint64_t hash = XXH3_64bits_withSeed(name, name_bytes, parent);
	uint32_t number;

	for (size_t step = 0; lookup_next(&tree->by_name, hash, &step, &number);) {
		const struct entry *entry = &tree->entries.items[number];

		if (entry->parent == parent && entry->name_bytes == name_bytes &&
		    memcmp(tree_name(tree, number), name, name_bytes) == 0)
			return number;
	}
	return NO_ENTRY;
}

static uint32_t resolve(const struct tree *tree, uint32_t entry, const char *path, int *links_left)
{
	if (*path == '/')
		return NO_ENTRY;
	while (*path && entry != NO_ENTRY) {
		size_t bytes = strcspn(path, "/");
		uint32_t folder = entry;

		if (!S_ISDIR(tree_inode(tree, folder)->mode))
			return NO_ENTRY;
		if (bytes == 2 && path[0] == '.' && path[1] == '.')
			entry = folder == ROOT_ENTRY ? NO_ENTRY
			                             : tree->entries.items[folder].parent;
		else if (bytes != 1 || path[0] != '.')
			entry = tree_find(tree, folder, path, bytes);

		if (entry != NO_ENTRY && S_ISLNK(tree_inode(tree, entry)->mode)) {
			if (--*links_left < 0)
				return NO_ENTRY;
			entry = resolve(tree, folder, tree_target(tree, tree_inode(tree, entry)),
			                links_left);
		}
		path += bytes + strspn(path + bytes, "/");
	}
	return entry;
}

uint32_t tree_resolve(const struct tree *tree, uint32_t folder, const char *path)
{
	return resolve(tree, folder, path, &(int){MAX_LINKS_FOLLOWED});
}
