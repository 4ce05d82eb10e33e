#include "image/walk.h"

#include <string.h>

#include "base/array.h"

struct level {
	struct node folder;
	uint64_t position;
	size_t path_bytes;
	bool incomplete;
	char previous_name[MAX_NAME_BYTES + 1];
};

/* Neither the depth nor the length of a path has a limit but memory. */
struct walk {
	struct index *index;
	const struct visitor *visitor;
	ARRAY(struct level) levels;
	ARRAY(char) path;
};

static int enter(struct walk *walk, const struct node *folder, size_t path_bytes,
                 struct error *error)
{
	if (array_reserve(&walk->path, path_bytes + 1 + MAX_NAME_BYTES + 1) < 0 ||
	    array_push(&walk->levels, (struct level){*folder, .path_bytes = path_bytes}) < 0)
		return error_no_memory(error);
	return 0;
}

static int leave(struct walk *walk, struct error *error)
{
	const struct visitor *visitor = walk->visitor;
	const struct level *level = &walk->levels.items[--walk->levels.count];
	bool is_first = walk->levels.count == 0;

	walk->path.items[level->path_bytes] = '\0';
	if (level->incomplete && visitor->incomplete)
		visitor->incomplete(visitor->context, is_first ? "." : walk->path.items);
	if (is_first || !visitor->leave)
		return 0;
	return visitor->leave(visitor->context, &level->folder, walk->path.items, error);
}

/* A lookup could miss a name that is out of order, so that counts as damage. */
static int read_entry(struct index *index, struct level *level, struct node *node, char *name)
{
	int status = index_entry(index, &level->folder, level->position++, node);

	if (status == 0)
		status = index_name(index, node, name);
	if (status < 0)
		return status;
	if (strcmp(level->previous_name, name) >= 0)
		return index_damaged(index, "order of names at node", node->number);
	memcpy(level->previous_name, name, node->name_bytes + 1);
	return 0;
}

static int step(struct walk *walk, struct error *error)
{
	const struct visitor *visitor = walk->visitor;
	struct level *level = &walk->levels.items[walk->levels.count - 1];
	size_t name_at = level->path_bytes;
	struct node node;

	if (level->position == level->folder.size)
		return leave(walk, error);
	if (name_at > 0)
		walk->path.items[name_at++] = '/';
	if (read_entry(walk->index, level, &node, walk->path.items + name_at) < 0) {
		level->incomplete = true;
		return 0;
	}

	int status = visitor->visit
	                     ? visitor->visit(visitor->context, &node, walk->path.items, error)
	                     : 0;

	if (status < 0 || !S_ISDIR(node.mode) || visitor->one_level)
		return status;
	return enter(walk, &node, name_at + node.name_bytes, error);
}

int walk_tree(struct index *index, const struct node *folder, const struct visitor *visitor,
              struct error *error)
{
	struct walk walk = {.index = index, .visitor = visitor};
	int status = enter(&walk, folder, 0, error);

	while (status == 0 && walk.levels.count > 0) {
		status = index_outage(index, error);
		if (status == 0)
			status = step(&walk, error);
	}
	free(walk.levels.items);
	free(walk.path.items);
	return status;
}
