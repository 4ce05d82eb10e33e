#include "image/merge.h"

#include <string.h>

#define MAX_DEPTH (PATH_MAX / 2)

struct merger {
	struct index *const *layers;
	merged_runs *runs;
	uint64_t node_count;
};

/* One layer's share in a folder. Lists of them begin with the latest layer. */
struct share {
	uint8_t layer;
	uint32_t folder; /* its node in that layer */
	size_t run;      /* of the merged folder */
};

/* Goes through a layer's folder: its whiteouts, or all else. */
struct cursor {
	struct index *index;
	struct node folder;
	uint8_t layer;
	bool reads_whiteouts;
	uint64_t position;
	struct node node;
	char text[MAX_NAME_BYTES + 1];
	const char *name; /* what the entry is or hides; NULL at the end */
};

struct folder {
	size_t run;
	ARRAY(struct cursor) cursors; /* for each layer that shows, its entries and its whiteouts */
	bool shows_base;
	struct node base;
	uint64_t base_position; /* the entries before this have been dealt with */
	uint32_t links;
	ARRAY(struct share) subfolders;
};

static bool has_prefix(const char *name, const char *prefix)
{
	return strncmp(name, prefix, strlen(prefix)) == 0;
}

bool merge_is_whiteout(const char *name)
{
	return has_prefix(name, WHITEOUT_PREFIX);
}

static int advance(struct cursor *cursor)
{
	for (cursor->name = NULL; !cursor->name && cursor->position < cursor->folder.size;) {
		int status = index_entry(cursor->index, &cursor->folder, cursor->position++,
		                         &cursor->node)
		                     ?: index_name(cursor->index, &cursor->node, cursor->text);

		if (status < 0)
			return status;
		if (!merge_is_whiteout(cursor->text) && cursor->reads_whiteouts)
			break;
		if (!merge_is_whiteout(cursor->text))
			cursor->name = cursor->text;
		else if (cursor->reads_whiteouts && !has_prefix(cursor->text, LAYER_MARK_PREFIX))
			cursor->name = cursor->text + strlen(WHITEOUT_PREFIX);
	}
	return 0;
}

/* Gives 1 if the layer hides those below it here. */
static int add_cursors(struct folder *folder, struct index *index, struct share share)
{
	struct cursor entries = {index, .layer = share.layer};
	int status = index_node(index, share.folder, &entries.folder);
	struct cursor whiteouts = entries;

	whiteouts.reads_whiteouts = true;
	if (status == 0)
		status = index_search(index, &entries.folder, WHITEOUT_PREFIX, &whiteouts.position,
		                      &whiteouts.node);
	if (status == 0 || status == -ENOENT)
		status = array_push(&folder->cursors, entries)
		                 ?: array_push(&folder->cursors, whiteouts);
	if (status == 0)
		status = index_lookup(index, &entries.folder, OPAQUE_MARK, &entries.node);
	return status == 0 ? 1 : status == -ENOENT ? 0 : status;
}

static int open_folder(struct merger *merger, struct folder *folder, const struct share *shares,
                       size_t count)
{
	int status = 0;

	folder->links = 2;
	for (const struct share *share = shares; status == 0 && share < shares + count; share++) {
		folder->shows_base = share->layer == 0;
		status = folder->shows_base
		                 ? index_node(merger->layers[0], share->folder, &folder->base)
		                 : add_cursors(folder, merger->layers[share->layer], *share);
	}
	if (folder->shows_base)
		folder->links = MAX(folder->base.links, 2);
	for (size_t i = 0; status >= 0 && i < folder->cursors.count; i++)
		status = advance(&folder->cursors.items[i]);
	return MIN(status, 0);
}

static int add_run(struct merger *merger, struct merged_run run)
{
	struct merged_run *last = &merger->runs->items[merger->runs->count - 1];

	run.first = merger->node_count;
	merger->node_count += run.count;
	if (merger->node_count >= UINT32_MAX)
		return -EFBIG;
	if (!run.is_rebuilt && !last->is_rebuilt && last->layer == run.layer &&
	    last->parent == run.parent && last->covers == run.covers &&
	    last->first_in_layer + last->count == run.first_in_layer) {
		last->count += run.count;
		return 0;
	}
	return run.count ? array_push(merger->runs, run) : 0;
}

static int add_base_entries(struct merger *merger, struct folder *folder, uint64_t end)
{
	uint64_t start = folder->base_position;

	folder->base_position = MAX(start, end);
	return add_run(merger,
	               (struct merged_run){.count = folder->base_position - start,
	                                   .first_in_layer = folder->base.first + start,
	                                   .parent = merger->runs->items[folder->run].first});
}

/* What the layers have of one name, from the latest down. */
struct verdict {
	struct merged_run run; /* of no nodes until one shows */
	bool is_settled;       /* nothing further down shows */
	bool is_hidden_below;
};

static int offer(struct folder *folder, struct verdict *verdict, uint8_t layer,
                 const struct node *node)
{
	if (verdict->run.count)
		verdict->run.covers |= !verdict->is_hidden_below;
	else if (!verdict->is_settled)
		verdict->run = (struct merged_run){.count = 1,
		                                   .first_in_layer = node->number,
		                                   .layer = layer,
		                                   .is_rebuilt = S_ISDIR(node->mode)};
	verdict->is_settled |= !S_ISDIR(node->mode);
	return verdict->is_settled
	               ? 0
	               : array_push(&folder->subfolders, (struct share){layer, node->number, 0});
}

static int merge_name(struct merger *merger, struct folder *folder, const char *name)
{
	size_t first_share = folder->subfolders.count;
	struct verdict verdict = {0};
	uint64_t position = 0;
	struct node below;
	int status = 0;

	for (size_t i = 0; status == 0 && i < folder->cursors.count; i++) {
		struct cursor *cursor = &folder->cursors.items[i];

		if (!cursor->name || strcmp(cursor->name, name) != 0)
			continue;
		if (cursor->reads_whiteouts)
			verdict.is_settled = verdict.is_hidden_below = true;
		else
			status = offer(folder, &verdict, cursor->layer, &cursor->node);
		status = status ?: advance(cursor);
	}

	int found = folder->shows_base ? index_search(merger->layers[0], &folder->base, name,
	                                              &position, &below)
	                               : -ENOENT;

	status = status
	                 ?: found < 0 && found != -ENOENT
	                    ? found
	                    : add_base_entries(merger, folder, position);
	if (status == 0 && found == 0) {
		folder->base_position = position + 1;
		folder->links -= S_ISDIR(below.mode) && folder->links > 2;
		status = offer(folder, &verdict, 0, &below);
	}
	verdict.run.parent = merger->runs->items[folder->run].first;
	folder->links += verdict.run.is_rebuilt;
	status = status ?: add_run(merger, verdict.run);
	for (size_t i = first_share; i < folder->subfolders.count; i++)
		folder->subfolders.items[i].run = merger->runs->count - 1;
	return status;
}

static int add_entries(struct merger *merger, struct folder *folder)
{
	char name[MAX_NAME_BYTES + 1];

	for (int status = 0;; status = merge_name(merger, folder, name)) {
		const char *least = NULL;

		if (status < 0)
			return status;
		for (size_t i = 0; i < folder->cursors.count; i++) {
			const char *next = folder->cursors.items[i].name;

			least = next && (!least || strcmp(next, least) < 0) ? next : least;
		}
		if (!least)
			return add_base_entries(merger, folder, folder->base.size);
		memcpy(name, least, strlen(least) + 1);
	}
}

/* All that lies below a run of the base's entries is one run too. */
static int add_base_descendants(struct merger *merger, const struct folder *folder,
                                struct merged_run entries)
{
	uint32_t first, end;
	int status = index_below_entries(merger->layers[0], &folder->base, entries.first_in_layer,
	                                 entries.first_in_layer + entries.count, &first, &end);

	return status
	               ?: add_run(merger, (struct merged_run){.count = end - first,
	                                                      .first_in_layer = first,
	                                                      .parent = UNKNOWN_PARENT});
}

static int merge_folder(struct merger *merger, const struct share *shares, size_t count, int depth)
{
	struct folder folder = {.run = shares[0].run};
	size_t first_run = merger->runs->count, next_share = 0;
	uint32_t first_entry = merger->node_count;
	int status = depth > MAX_DEPTH ? -ENAMETOOLONG
	                               : open_folder(merger, &folder, shares, count) ?: add_entries(merger, &folder);
	size_t end_run = merger->runs->count;

	free(folder.cursors.items);
	merger->runs->items[folder.run].first_entry = first_entry;
	merger->runs->items[folder.run].entry_count = merger->node_count - first_entry;
	merger->runs->items[folder.run].links = folder.links;
	for (size_t run = first_run; status == 0 && run < end_run; run++) {
		size_t first_share = next_share;

		while (next_share < folder.subfolders.count &&
		       folder.subfolders.items[next_share].run == run)
			next_share++;
		if (next_share > first_share)
			status = merge_folder(merger, folder.subfolders.items + first_share,
			                      next_share - first_share, depth + 1);
		else if (merger->runs->items[run].layer == 0)
			status = add_base_descendants(merger, &folder, merger->runs->items[run]);
	}
	free(folder.subfolders.items);
	return status;
}

int merge_layers(struct index *const *layers, size_t count, merged_runs *runs, struct error *error)
{
	struct merger merger = {layers, runs, 1};
	struct share roots[MAX_LAYERS];

	assert(count >= 2 && count <= MAX_LAYERS);
	for (size_t i = 0; i < count; i++)
		roots[i] = (struct share){count - 1 - i, ROOT_NODE, 0};

	int status = array_push(runs, (struct merged_run){.count = 1,
	                                                  .layer = count - 1,
	                                                  .covers = true,
	                                                  .is_rebuilt = true})
	                     ?: merge_folder(&merger, roots, count, 0);

	return status < 0 ? error_set(error, status, "cannot merge the layers") : 0;
}
