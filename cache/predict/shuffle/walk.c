#include "cache/predict/shuffle/walk.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/cleanup.h"

/*
 * DatasetFolder takes the classes by name, and the folders of a class by whole path: a/s, a/s-b,
 * a/s/t. One sort does both if a class's name ends in a separator that comes before all others.
 */
#define CLASS_SEPARATOR "\1"

/* Links can make a walk longer than the tree, and endless if they form a loop. */
#define MAX_VISITS_PER_NODE 8

/* A folder that is still to be listed, or in a numbered listing a file. */
struct pending {
	char *key;
	uint32_t node;
};

struct walk {
	struct index *index;
	struct file_rule rule;
	ARRAY(struct pending) heap;
	struct pending folder; /* being listed; the root has no key */
	uint32_t next, end;
	uint64_t visits_left;
};

static bool ends_with(const char *name, const char *ending)
{
	size_t length = strlen(name), ending_length = strlen(ending);

	return length >= ending_length && strcasecmp(name + length - ending_length, ending) == 0;
}

bool has_image_extension(const char *name)
{
	static const char *const extensions[] = {".jpg", ".jpeg", ".png",  ".ppm", ".bmp",
	                                         ".pgm", ".tif",  ".tiff", ".webp"};

	for (size_t i = 0; i < ARRAY_SIZE(extensions); i++) {
		if (ends_with(name, extensions[i]))
			return true;
	}
	return false;
}

int follow_link(struct index *index, struct node *node)
{
	char path[PATH_MAX];
	int status;

	if (!S_ISLNK(node->mode))
		return 0;
	status = index_path(index, node->number, path);
	if (status == 0)
		status = index_resolve(index, path, node);
	return status == 0 || status == -EIO ? status : -ENOENT;
}

static bool comes_first(const struct walk *walk, const char *key, const char *other)
{
	return (walk->rule.listing == LISTING_NUMBERED ? strverscmp : strcmp)(key, other) < 0;
}

static int push(struct walk *walk, const char *name, uint32_t node)
{
	const char *above = walk->folder.key;
	size_t at = walk->heap.count;
	struct pending *heap;
	char *key;

	if (array_reserve(&walk->heap, at + 1) < 0)
		return -ENOMEM;
	if ((above ? asprintf(&key, "%s/%s", above, name)
	           : asprintf(&key, "%s" CLASS_SEPARATOR, name)) < 0)
		return -ENOMEM;
	heap = walk->heap.items;
	for (; at > 0 && comes_first(walk, key, heap[(at - 1) / 2].key); at = (at - 1) / 2)
		heap[at] = heap[(at - 1) / 2];
	heap[at] = (struct pending){key, node};
	walk->heap.count++;
	return 0;
}

static struct pending pop(struct walk *walk)
{
	struct pending *heap = walk->heap.items, first = heap[0];
	size_t count = --walk->heap.count, at = 0;

	for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
		if (child + 1 < count && comes_first(walk, heap[child + 1].key, heap[child].key))
			child++;
		if (!comes_first(walk, heap[child].key, heap[count].key))
			break;
		heap[at] = heap[child];
	}
	heap[at] = heap[count];
	return first;
}

static int enter(struct walk *walk, struct pending folder)
{
	struct node node;
	int status = index_node(walk->index, folder.node, &node);

	free(walk->folder.key);
	walk->folder = folder;
	if (status < 0)
		return status;
	if (folder.key && strlen(folder.key) >= PATH_MAX)
		return -ELOOP;
	walk->next = node.first;
	walk->end = node.first + node.size;
	return 0;
}

struct walk *walk_new(struct index *index, const struct file_rule *rule)
{
	AUTO_FREE struct walk *walk = calloc(1, sizeof(*walk));

	if (!walk)
		return NULL;
	walk->index = index;
	walk->rule = *rule;
	walk->visits_left = (uint64_t)index_summary(index)->node_count * MAX_VISITS_PER_NODE;
	return enter(walk, (struct pending){.node = rule->root}) < 0 ? NULL : TAKE(walk);
}

void walk_free(struct walk *walk)
{
	if (!walk)
		return;
	for (size_t i = 0; i < walk->heap.count; i++)
		free(walk->heap.items[i].key);
	free(walk->heap.items);
	free(walk->folder.key);
	free(walk);
}

size_t walk_bytes(const struct walk *walk)
{
	const size_t usual_key_bytes = 48;

	return walk->heap.capacity * sizeof(struct pending) + walk->heap.count * usual_key_bytes;
}

static bool is_wanted(const struct walk *walk, const char *name)
{
	bool is_hidden = walk->rule.listing == LISTING_CLASSES ? !walk->folder.key : name[0] == '.';

	if (is_hidden)
		return false;
	return walk->rule.extension[0] ? ends_with(name, walk->rule.extension)
	                               : has_image_extension(name);
}

static int visit(struct walk *walk, uint32_t number, struct walk_file *file)
{
	char name[MAX_NAME_BYTES + 1] = "";
	struct node node;
	int status = index_node(walk->index, number, &node);

	if (status == 0)
		status = index_name(walk->index, &node, name);
	if (status == 0)
		status = follow_link(walk->index, &node);
	if (status < 0 && status != -ENOENT)
		return status;
	if (status == 0 && S_ISDIR(node.mode))
		return walk->rule.listing == LISTING_CLASSES ? push(walk, name, node.number) : 0;
	if (!is_wanted(walk, name))
		return 0;
	file->node = status == 0 ? node.inode : NO_NODE;
	file->folder = walk->folder.node;
	file->is_alias = file->node != number;
	return walk->rule.listing == LISTING_NUMBERED ? push(walk, name, file->node) : 1;
}

int walk_next(struct walk *walk, struct walk_file *file)
{
	struct pending pending;

	if (walk->visits_left-- == 0)
		return -ELOOP;
	if (walk->next < walk->end)
		return visit(walk, walk->next++, file);
	if (walk->heap.count == 0)
		return -ENOENT;
	pending = pop(walk);
	if (walk->rule.listing == LISTING_CLASSES)
		return enter(walk, pending);
	free(pending.key);
	*file = (struct walk_file){.node = pending.node, .is_alias = true};
	return 1;
}
