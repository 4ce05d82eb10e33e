/* From names and paths to nodes, and back. */
#include <stdio.h>
#include <string.h>

#include "image/index.h"

#define MAX_LINKS_FOLLOWED 40 /* as in Linux */

int index_lookup(struct index *index, const struct node *folder, const char *name,
                 struct node *node)
{
	if (!S_ISDIR(folder->mode))
		return -ENOTDIR;

	for (uint64_t low = 0, high = folder->size; low < high;) {
		uint64_t middle = low + (high - low) / 2;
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
			return 0;
		}
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return -ENOENT;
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

/* 1 if node @number lies below @folder, 0 if not, or an error. */
static int lies_below(struct index *index, uint32_t number, uint32_t folder)
{
	while (number > folder) {
		struct node node;
		int status = index_node(index, number, &node);

		if (status < 0)
			return status;
		number = node.parent;
	}
	return number == folder;
}

int index_descendants(struct index *index, const struct node *folder, uint32_t *first,
                      uint32_t *end)
{
	if (!S_ISDIR(folder->mode))
		return -ENOTDIR;
	*first = *end = 0;
	if (folder->size == 0)
		return 0;

	uint64_t high = index_summary(index)->node_count;
	uint64_t low = folder->number == ROOT_NODE ? high : folder->first + folder->size;

	/* Gallop, then bisect: a folder without subfolders takes one probe. */
	for (uint64_t stride = 0; low < high;) {
		uint64_t probe = low + MIN(stride, (high - low) / 2);
		int below = lies_below(index, probe, folder->number);

		if (below < 0)
			return below;
		if (below) {
			low = probe + 1;
			stride = 2 * stride + 1;
		} else {
			high = probe;
		}
	}
	*first = folder->first;
	*end = low;
	return 0;
}
