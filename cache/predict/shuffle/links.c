#include "cache/predict/shuffle/links.h"

#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/list.h"
#include "base/map.h"
#include "cache/predict/shuffle/walk.h"

#define NODES_PER_STEP 8192
#define MAX_MARKS 16384

/* A sample's node, or a folder that leads to samples. The sets have a bit for each sample. */
struct mark {
	struct map_entry node;
	struct list link;
	uint64_t holds;    /* without any link */
	uint64_t leads_to; /* with or without */
	uint64_t names;    /* among its own entries */
	uint32_t parent;
};

struct link_search {
	struct index *index;
	struct map by_node;
	struct list marks;
	uint64_t all;
	uint32_t next;
};

static struct mark *find_mark(const struct link_search *search, uint32_t node)
{
	struct map_entry *entry = map_find(&search->by_node, node);

	return entry ? CONTAINER_OF(entry, struct mark, node) : NULL;
}

static struct mark *get_mark(struct link_search *search, uint32_t number)
{
	struct mark *mark = find_mark(search, number);
	struct node node;

	if (mark || search->by_node.count == MAX_MARKS ||
	    index_node(search->index, number, &node) < 0)
		return mark;
	mark = calloc(1, sizeof(*mark));
	if (!mark)
		return NULL;
	*mark = (struct mark){.node.key = number, .parent = node.parent};
	if (map_insert(&search->by_node, &mark->node) < 0) {
		free(mark);
		return NULL;
	}
	list_append(&search->marks, &mark->link);
	return mark;
}

/* @name, a file's own or a link, leads to @samples. So do all the folders above it. */
static void mark_upwards(struct link_search *search, const struct node *name, uint64_t samples,
                         bool is_own, bool is_file)
{
	struct mark *mark = get_mark(search, name->parent);

	if (mark && is_file)
		mark->names |= samples;
	for (; mark; mark = mark->node.key == ROOT_NODE ? NULL : get_mark(search, mark->parent)) {
		mark->leads_to |= samples;
		mark->holds |= is_own ? samples : 0;
	}
}

struct link_search *link_search_new(struct index *index, const uint32_t *nodes, unsigned count)
{
	const struct index_summary *summary = index_summary(index);
	bool has_links = summary->file_count + summary->folder_count < summary->node_count;
	struct link_search *search = calloc(1, sizeof(*search));

	if (!search)
		return NULL;
	search->index = index;
	list_init(&search->marks);
	for (unsigned i = 0; i < count; i++) {
		struct mark *mark = get_mark(search, nodes[i]);
		uint64_t sample = UINT64_C(1) << i;
		struct node node;

		if (!mark || index_node(index, nodes[i], &node) < 0)
			continue;
		has_links |= node.links > 1;
		mark->holds |= sample;
		search->all |= sample;
		mark_upwards(search, &node, sample, true, true);
	}
	if (!has_links)
		link_search_free(TAKE(search));
	return search;
}

static void free_mark(struct map_entry *entry)
{
	free(CONTAINER_OF(entry, struct mark, node));
}

void link_search_free(struct link_search *search)
{
	if (search)
		map_clear(&search->by_node, free_mark);
	free(search);
}

bool link_search_step(struct link_search *search)
{
	uint32_t count = index_summary(search->index)->node_count;

	for (unsigned i = 0; i < NODES_PER_STEP && search->next < count; i++) {
		const struct mark *mark;
		struct node name, target;

		if (index_node(search->index, search->next++, &name) < 0)
			return true;
		target = name;
		if (follow_link(search->index, &target) < 0 || target.inode == name.number)
			continue;
		mark = find_mark(search, target.inode);
		if (mark && mark->holds)
			mark_upwards(search, &name, mark->holds, false, !S_ISDIR(target.mode));
	}
	return search->next == count;
}

static bool is_deepest(const struct link_search *search, const struct mark *folder)
{
	LIST_FOR_EACH(link, &search->marks) {
		const struct mark *mark = CONTAINER_OF(link, struct mark, link);

		if (mark != folder && mark->parent == folder->node.key &&
		    mark->leads_to == search->all)
			return false;
	}
	return true;
}

void link_search_report(const struct link_search *search, struct file_rule model,
                        struct survey *survey)
{
	LIST_FOR_EACH(link, &search->marks) {
		const struct mark *mark = CONTAINER_OF(link, struct mark, link);

		if (mark->leads_to != search->all || !is_deepest(search, mark))
			continue;
		model.root = mark->node.key;
		model.listing = mark->names == search->all ? LISTING_FLAT : LISTING_CLASSES;
		survey_add_rule(survey, model, true);
	}
}
