#include "cache/schedule/eviction.h"

/* So many that under a shuffle the longest of them is within an eighth of the longest there is. */
#define REFAULTS_PER_ESTIMATE 128

void eviction_init(struct eviction *eviction, uint64_t image_bytes)
{
	for (int list = 0; list < EVICT_NEVER; list++)
		list_init(&eviction->lists[list]);

	/* Under a shuffle, two reads of a block are at most two epochs apart. */
	eviction->expires_after = MIN(image_bytes, UINT64_MAX / 1024) * 3;
	eviction->earlier_refault_distance = eviction->expires_after;
}

void eviction_set_recent_limit(struct eviction *eviction, uint64_t bytes)
{
	eviction->recent_limit_bytes = bytes;
}

void eviction_node_init(struct eviction_node *node, uint32_t bytes)
{
	*node = (struct eviction_node){.bytes = bytes, .list = EVICT_NEVER};
}

enum eviction_list eviction_classify(const struct eviction_node *node, bool is_due)
{
	if (node->is_recent)
		return EVICT_RECENT;
	if (is_due)
		return EVICT_DUE;
	return node->is_reused ? EVICT_REUSED : EVICT_SPARE;
}

void eviction_move(struct eviction *eviction, struct eviction_node *node, enum eviction_list list)
{
	if (node->list != EVICT_NEVER) {
		list_remove(&node->link);
		eviction->list_bytes[node->list] -= node->bytes;
	}
	node->list = list;
	if (list != EVICT_NEVER) {
		list_append(&eviction->lists[list], &node->link);
		eviction->list_bytes[list] += node->bytes;
		node->used_at = eviction->now;
	}
}

/* A slot keeps the block with the highest hash, so the sample is the same in every epoch. */
static void note_history(struct eviction *eviction, uint64_t key, bool was_fetched)
{
	uint64_t mixed = (key + 1) * UINT64_C(0x9e3779b97f4a7c15);
	struct last_use *last = &eviction->history[mixed >> (64 - READ_HISTORY_BITS)];
	uint32_t hash = mixed >> (32 - READ_HISTORY_BITS);

	if (hash == last->hash && was_fetched) {
		eviction->refault_distance =
			MAX(eviction->refault_distance, eviction->now - last->at);
		if (++eviction->refaults % REFAULTS_PER_ESTIMATE == 0) {
			eviction->earlier_refault_distance = eviction->refault_distance;
			eviction->refault_distance = 0;
		}
	}
	if (hash >= last->hash)
		*last = (struct last_use){hash, eviction->now};
}

void eviction_note_read(struct eviction *eviction, struct eviction_node *node, struct block_use use)
{
	if (use.is_planned)
		node->is_reused = false;
	else if (!use.resumes && use.list <= EVICT_REUSED)
		node->is_reused = true;

	/* A second read of part of a block counts as its first did. */
	if (use.list != EVICT_RECENT) {
		note_history(eviction, use.key, !node->was_read);
		eviction->now += node->bytes;
	}
	node->was_read = true;
}

void eviction_note_release(struct eviction_node *node)
{
	node->is_recent = true;
}

static struct eviction_node *end_of(const struct eviction *eviction, enum eviction_list list,
                                    bool newest)
{
	const struct list *head = &eviction->lists[list];

	if (list_is_empty(head))
		return NULL;
	return CONTAINER_OF(newest ? head->previous : head->next, struct eviction_node, link);
}

struct eviction_node *eviction_cool(struct eviction *eviction)
{
	if (eviction->list_bytes[EVICT_RECENT] <= eviction->recent_limit_bytes)
		return NULL;

	struct eviction_node *oldest = end_of(eviction, EVICT_RECENT, false);

	oldest->is_recent = false;
	return oldest;
}

static struct eviction_node *unused_for(const struct eviction *eviction, uint64_t age)
{
	for (enum eviction_list list = 0; list <= EVICT_REUSED; list++) {
		struct eviction_node *oldest = end_of(eviction, list, false);

		if (oldest && (eviction->now - oldest->used_at >= age ||
		               oldest->used_at < eviction->expired_before))
			return oldest;
	}
	return NULL;
}

/* A block is stale if it has gone unread for longer than those that we keep fetching again. */
struct eviction_node *eviction_victim(const struct eviction *eviction)
{
	uint64_t distance = MAX(eviction->refault_distance, eviction->earlier_refault_distance);
	struct eviction_node *victim =
		unused_for(eviction, MIN(distance + distance / 8, eviction->expires_after));

	for (enum eviction_list list = 0; !victim && list < EVICT_NEVER; list++)
		victim = end_of(eviction, list, list != EVICT_RECENT);
	return victim;
}

struct eviction_node *eviction_expired(const struct eviction *eviction)
{
	return unused_for(eviction, eviction->expires_after);
}

void eviction_expire_all(struct eviction *eviction)
{
	eviction->expired_before = ++eviction->now;
}
