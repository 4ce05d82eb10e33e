#include "cache/predict/shuffle/file_list.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#define NAMES_PER_BUILD 20000

/* Evenly spaced nodes of one folder, which is usually all of it. It ends at the next run. */
struct run {
	uint32_t item;
	uint32_t node;
	uint32_t stride; /* 0 in a run of one file */
};

struct file_list {
	struct list link;
	unsigned references;
	struct file_rule rule;
	struct walk *walk; /* NULL once built */
	struct walk_file last;
	uint32_t count, max_count;
	ARRAY(struct run) runs;
	/* The runs by node: the single files, then the long runs, which are equal or disjoint. */
	uint32_t *by_node;
	size_t single_count;
	atomic_size_t bytes;
};

bool file_rule_equal(const struct file_rule *rule, const struct file_rule *other)
{
	return rule->root == other->root && rule->listing == other->listing &&
	       strcmp(rule->extension, other->extension) == 0;
}

struct file_list *file_list_get(struct shuffle_context *context, const struct file_rule *rule)
{
	struct list *pool = &context->file_lists;
	struct file_list *list;

	LIST_FOR_EACH(link, pool) {
		list = CONTAINER_OF(link, struct file_list, link);
		if (file_rule_equal(&list->rule, rule))
			return file_list_share(list);
	}
	list = calloc(1, sizeof(*list));
	if (!list)
		return NULL;
	list->rule = *rule;
	list->walk = walk_new(context->index, rule);
	list->max_count = context->max_files;
	list_append(pool, &list->link);
	return file_list_share(list);
}

struct file_list *file_list_share(struct file_list *list)
{
	list->references++;
	return list;
}

void file_list_put(struct file_list *list)
{
	if (!list || --list->references > 0)
		return;
	list_remove(&list->link);
	walk_free(list->walk);
	free(list->runs.items);
	free(list->by_node);
	free(list);
}

uint64_t file_list_pool_bytes(struct list *pool)
{
	uint64_t bytes = 0;

	LIST_FOR_EACH(link, pool)
		bytes += sizeof(struct file_list) +
		         CONTAINER_OF(link, struct file_list, link)->bytes;
	return bytes;
}

static int append(struct file_list *list, struct walk_file file)
{
	struct walk_file last = list->last;
	uint32_t item = list->count++;

	if (list->count >= list->max_count)
		return -E2BIG;
	list->last = file;
	if (item > 0 && !file.is_alias && !last.is_alias && file.folder == last.folder &&
	    file.node > last.node) {
		struct run *run = &list->runs.items[list->runs.count - 1];

		if (run->stride == 0)
			run->stride = file.node - last.node;
		if (run->stride == file.node - last.node)
			return 0;
	}
	return array_push(&list->runs, (struct run){.item = item, .node = file.node});
}

static int compare_runs(const void *left, const void *right, void *runs)
{
	const struct run *one = (struct run *)runs + *(const uint32_t *)left;
	const struct run *other = (struct run *)runs + *(const uint32_t *)right;

	if (!one->stride != !other->stride)
		return one->stride ? 1 : -1;
	return (one->node > other->node) - (one->node < other->node);
}

static int sort_runs(struct file_list *list)
{
	list->by_node = calloc(list->runs.count + 1, sizeof(uint32_t));
	if (!list->by_node)
		return -ENOMEM;
	for (size_t i = 0; i < list->runs.count; i++) {
		list->by_node[i] = i;
		list->single_count += list->runs.items[i].stride == 0;
	}
	qsort_r(list->by_node, list->runs.count, sizeof(uint32_t), compare_runs, list->runs.items);
	return 0;
}

bool file_list_build(struct file_list *list)
{
	struct walk_file file;
	int status = 0;

	if (!list->walk)
		return true;
	for (int i = 0; i < NAMES_PER_BUILD && status == 0; i++) {
		status = walk_next(list->walk, &file);
		if (status > 0)
			status = append(list, file);
	}
	list->bytes =
		list->runs.capacity * sizeof(struct run) + list->runs.count * sizeof(uint32_t);
	if (status == 0) {
		list->bytes += walk_bytes(list->walk);
		return false;
	}
	if (status != -ENOENT || sort_runs(list) < 0)
		list->count = list->runs.count = 0;
	walk_free(list->walk);
	list->walk = NULL;
	return true;
}

bool file_list_is_built(const struct file_list *list)
{
	return !list->walk;
}

const struct file_rule *file_list_rule(const struct file_list *list)
{
	return &list->rule;
}

uint32_t file_list_count(const struct file_list *list)
{
	return list->count;
}

bool file_list_equal(const struct file_list *list, const struct file_list *other)
{
	if (list->count != other->count)
		return false;
	for (size_t i = 0; i < list->runs.count; i++) {
		if (file_list_node(other, list->runs.items[i].item) != list->runs.items[i].node)
			return false;
	}
	for (size_t i = 0; i < other->runs.count; i++) {
		if (file_list_node(list, other->runs.items[i].item) != other->runs.items[i].node)
			return false;
	}
	return true;
}

uint32_t file_list_node(const struct file_list *list, uint32_t item)
{
	const struct run *run = list->runs.items;

	for (size_t count = list->runs.count; count > 1; count -= count / 2) {
		if (run[count / 2].item <= item)
			run += count / 2;
	}
	return run->node + (item - run->item) * run->stride;
}

static uint32_t item_in_run(const struct file_list *list, size_t number, uint32_t node)
{
	const struct run *run = &list->runs.items[number];
	uint32_t end = number + 1 < list->runs.count ? run[1].item : list->count;
	uint32_t stride = MAX(run->stride, 1), distance = node - run->node;

	if (node < run->node || distance % stride != 0 || distance / stride >= end - run->item)
		return NO_ITEM;
	return run->item + distance / stride;
}

/* Searches by_node from @first up to @end. */
static uint32_t find_item(const struct file_list *list, size_t first, size_t end, uint32_t node)
{
	size_t at = first;
	uint32_t item;

	if (first == end)
		return NO_ITEM;
	for (size_t count = end - first; count > 1; count -= count / 2) {
		if (list->runs.items[list->by_node[at + count / 2]].node <= node)
			at += count / 2;
	}
	item = item_in_run(list, list->by_node[at], node);
	if (at > first && item_in_run(list, list->by_node[at - 1], node) != NO_ITEM)
		item |= ITEM_UNSURE;
	return item;
}

uint32_t file_list_item(const struct file_list *list, uint32_t node)
{
	uint32_t single = find_item(list, 0, list->single_count, node);
	uint32_t in_run = find_item(list, list->single_count, list->runs.count, node);

	if (single != NO_ITEM && in_run != NO_ITEM)
		return in_run | ITEM_UNSURE;
	return MIN(single, in_run);
}
