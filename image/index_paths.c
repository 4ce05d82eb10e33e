/* From names and paths to nodes, and back. */
#include <stdio.h>
#include <string.h>

#include "image/index.h"

#define MAX_LINKS_FOLLOWED 40 /* as in Linux */

int index_search(struct index *index, const struct node *folder, const char *name,
                 uint64_t *position, struct node *node)
{
	*position = 0;
	if (!S_ISDIR(folder->mode))
		return -ENOTDIR;

	for (uint64_t high = folder->size; *position < high;) {
		uint64_t middle = *position + (high - *position) / 2;
		char found[MAX_NAME_BYTES + 1];
		struct node entry;
		int status = index_entry(index, folder, middle, &entry);

		if (status == 0)
			status = index_name(index, &entry, found);
		if (status < 0)
			return status;

		int order = strcmp(name, found);

		if (order == 0) {
			*node = entry;
			*position = middle;
			return 0;
		}
		if (order < 0)
			high = middle;
		else
			*position = middle + 1;
	}
	return -ENOENT;
}

int index_lookup(struct index *index, const struct node *folder, const char *name,
                 struct node *node)
{
	return index_search(index, folder, name, &(uint64_t){0}, node);
}

static int step(struct index *index, const char *name, struct node *node)
{
	if (!S_ISDIR(node->mode))
		return -ENOTDIR;
	if (name[0] == '\0' || strcmp(name, ".") == 0)
		return 0;
	if (strcmp(name, "..") == 0)
		return node->number == ROOT_NODE ? -EXDEV : index_node(index, node->parent, node);
	return index_lookup(index, node, name, node);
}

/* Moves @node along @path. */
static int descend(struct index *index, const char *path, uint16_t folder_mode, struct node *node,
                   int *links_left)
{
	AUTO_FREE char *copy = strdup(path);
	AUTO_FREE char *target = NULL;
	int status = copy ? 0 : -ENOMEM;

	for (char *rest = copy; status == 0 && rest;) {
		if (S_ISDIR(node->mode) && (node->mode & folder_mode) != folder_mode)
			return -EACCES;
		status = step(index, strsep(&rest, "/"), node);
		if (status < 0 || !S_ISLNK(node->mode))
			continue;
		if (--*links_left < 0)
			return -ELOOP;
		if (!target && !(target = malloc(MAX_TARGET_BYTES + 1)))
			return -ENOMEM;
		status = index_target(index, node, target);
		if (status == 0)
			status = target[0] == '/' ? -EXDEV : index_node(index, node->parent, node);
		if (status == 0)
			status = descend(index, target, folder_mode, node, links_left);
	}
	return status;
}

int index_resolve_as(struct index *index, const char *path, uint16_t folder_mode, struct node *node)
{
	int links_left = MAX_LINKS_FOLLOWED;
	int status = index_node(index, ROOT_NODE, node);

	return status < 0 ? status : descend(index, path, folder_mode, node, &links_left);
}

int index_resolve(struct index *index, const char *path, struct node *node)
{
	return index_resolve_as(index, path, 0, node);
}

int index_path(struct index *index, uint32_t number, char path[PATH_MAX])
{
	size_t start = PATH_MAX;

	if (number == ROOT_NODE) {
		memcpy(path, ".", sizeof("."));
		return 0;
	}
	for (char separator = '\0'; number != ROOT_NODE; separator = '/') {
		char name[MAX_NAME_BYTES + 1];
		struct node node;
		int status = index_node(index, number, &node);

		if (status == 0)
			status = index_name(index, &node, name);
		if (status < 0)
			return status;
		if (start <= node.name_bytes)
			return -ENAMETOOLONG;
		path[--start] = separator;
		start -= node.name_bytes;
		memcpy(path + start, name, node.name_bytes);
		number = node.parent;
	}
	memmove(path, path + start, PATH_MAX - start);
	return 0;
}

/* 1 if node @number lies below one of @folder's entries before @entry, 0 if not, or an error. */
static int lies_before(struct index *index, uint32_t number, const struct node *folder,
                       uint32_t entry)
{
	while (number >= folder->first + folder->size) {
		struct node node;
		int status = index_node(index, number, &node);

		if (status < 0)
			return status;
		number = node.parent;
	}
	return number >= folder->first && number < entry;
}

/* Moves *@low past all that does. Gallop, then bisect: a folder without subfolders takes one probe.
 */
static int pass_descendants(struct index *index, const struct node *folder, uint32_t entry,
                            uint32_t *low)
{
	for (uint64_t stride = 0, high = index_summary(index)->node_count; *low < high;) {
		uint64_t probe = *low + MIN(stride, (high - *low) / 2);
		int before = lies_before(index, probe, folder, entry);

		if (before < 0)
			return before;
		if (before) {
			*low = probe + 1;
			stride = 2 * stride + 1;
		} else {
			high = probe;
		}
	}
	return 0;
}

int index_below_entries(struct index *index, const struct node *folder, uint32_t from, uint32_t to,
                        uint32_t *first, uint32_t *end)
{
	*first = folder->first + folder->size;

	int status = pass_descendants(index, folder, from, first);

	*end = *first;
	return status ?: pass_descendants(index, folder, to, end);
}

int index_descendants(struct index *index, const struct node *folder, uint32_t *first,
                      uint32_t *end)
{
	if (!S_ISDIR(folder->mode))
		return -ENOTDIR;
	*first = *end = 0;
	if (folder->size == 0)
		return 0;
	*first = folder->first;
	*end = folder->number == ROOT_NODE ? index_summary(index)->node_count
	                                   : folder->first + folder->size;
	return pass_descendants(index, folder, folder->first + folder->size, end);
}
