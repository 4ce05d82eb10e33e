#include "cache/schedule/block_table.h"

#include <string.h>

#define BLOCK_OVERHEAD_BYTES (ENTRY_OVERHEAD_BYTES + ALLOCATION_OVERHEAD_BYTES)

void block_table_init(struct block_table *blocks, const struct index_summary *image)
{
	eviction_init(&blocks->eviction,
	              image->stored_bytes + image->block_count * BLOCK_OVERHEAD_BYTES);
}

static void entry_free(struct map_entry *place)
{
	struct block_entry *entry = CONTAINER_OF(place, struct block_entry, place);

	free(entry->data);
	free(entry);
}

void block_table_destroy(struct block_table *blocks)
{
	map_clear(&blocks->entries, entry_free);
	scratch_destroy(&blocks->scratch);
}

void block_table_set_capacity(struct block_table *blocks, uint64_t bytes)
{
	blocks->capacity_bytes = bytes;
}

void block_table_charge(struct block_table *blocks, int64_t bytes)
{
	assert(bytes >= 0 || blocks->used_bytes >= (uint64_t)-bytes);
	blocks->used_bytes += bytes;
}

struct block_entry *block_table_find(const struct block_table *blocks, uint64_t key)
{
	struct map_entry *found = map_find(&blocks->entries, key);

	return found ? CONTAINER_OF(found, struct block_entry, place) : NULL;
}

struct block_entry *block_table_get(struct block_table *blocks, const struct piece *piece)
{
	struct block_entry *entry = block_table_find(blocks, piece_key(piece));

	if (entry)
		return entry;
	entry = malloc(sizeof(*entry));
	if (!entry)
		return NULL;
	*entry = (struct block_entry){
		.place.key = piece_key(piece),
		.checksum = piece->block.checksum,
		.bytes = piece_held_bytes(piece),
		.slice = piece->slice,
	};
	eviction_node_init(&entry->eviction, entry->bytes + BLOCK_OVERHEAD_BYTES);
	list_init(&entry->claims.list);
	if (map_insert(&blocks->entries, &entry->place) < 0) {
		free(entry);
		return NULL;
	}
	blocks->used_bytes += ENTRY_OVERHEAD_BYTES;
	blocks->slice_count += entry->slice != 0;
	return entry;
}

static void count_data(struct block_table *blocks, const struct block_entry *entry, int64_t sign)
{
	block_table_charge(blocks, sign * (entry->bytes + ALLOCATION_OVERHEAD_BYTES));
	blocks->data_bytes += sign * entry->bytes;
}

static void drop_data(struct block_table *blocks, struct block_entry *entry)
{
	eviction_move(&blocks->eviction, &entry->eviction, EVICT_NEVER);
	eviction_node_init(&entry->eviction, entry->eviction.bytes);
	count_data(blocks, entry, -1);
	free(TAKE(entry->data));
	entry->state = entry->has_slot ? BLOCK_SPILLED : BLOCK_ABSENT;
	entry->is_handed_off = false;
	block_set_verified(entry, entry->has_slot && entry->is_verified);
}

static void drop_slot(struct block_table *blocks, struct block_entry *entry)
{
	if (!entry->has_slot)
		return;
	scratch_give_back(&blocks->scratch, entry->scratch_page, entry->bytes);
	entry->has_slot = false;
	if (entry->state == BLOCK_SPILLED)
		entry->state = BLOCK_ABSENT;
}

static void remove_entry(struct block_table *blocks, struct block_entry *entry)
{
	map_remove(&blocks->entries, &entry->place);
	blocks->used_bytes -= ENTRY_OVERHEAD_BYTES;
	blocks->slice_count -= entry->slice != 0;
}

static bool is_evictable(const struct block_entry *entry)
{
	return entry->state == BLOCK_READY && !entry->holds &&
	       (!entry->claims.pinned || entry->has_slot);
}

static bool is_wanted(const struct block_entry *entry)
{
	return entry->holds || !list_is_empty(&entry->claims.list);
}

static void place(struct block_table *blocks, struct block_entry *entry)
{
	enum eviction_list list = is_evictable(entry)
	                                  ? eviction_classify(&entry->eviction, entry->claims.due)
	                                  : EVICT_NEVER;

	if (entry->state != BLOCK_LOADING && !entry->holds && !entry->claims.pinned)
		drop_slot(blocks, entry);
	if (entry->is_handed_off && list <= EVICT_REUSED)
		drop_data(blocks, entry);
	else if (list != entry->eviction.list)
		eviction_move(&blocks->eviction, &entry->eviction, list);
	if (entry->state == BLOCK_ABSENT && !is_wanted(entry)) {
		remove_entry(blocks, entry);
		free(entry);
	}
}

void block_settle(struct block_table *blocks, struct block_entry *entry)
{
	if (!entry->is_detached)
		place(blocks, entry);
	else if (!is_wanted(entry))
		entry_free(&entry->place);
	for (struct eviction_node *node; (node = eviction_cool(&blocks->eviction));)
		place(blocks, CONTAINER_OF(node, struct block_entry, eviction));
}

void block_hold(struct block_table *blocks, struct block_entry *entry)
{
	entry->holds++;
	eviction_move(&blocks->eviction, &entry->eviction, EVICT_NEVER);
}

void block_release(struct block_table *blocks, struct block_entry *entry)
{
	assert(entry->holds > 0);
	entry->holds--;
	block_settle(blocks, entry);
}

void block_begin_load(struct block_table *blocks, struct block_entry *entry, bool spills)
{
	assert(entry->state == BLOCK_ABSENT || (entry->state == BLOCK_SPILLED && !spills));
	entry->state = BLOCK_LOADING;
	entry->is_spilling = spills;
	entry->has_slot |= spills;
	if (spills)
		entry->scratch_page = scratch_take(&blocks->scratch, entry->bytes);
	else
		count_data(blocks, entry, +1);
}

void block_end_load(struct block_table *blocks, struct block_entry *entry, bool succeeded)
{
	assert(entry->state == BLOCK_LOADING);
	entry->state = entry->is_spilling ? BLOCK_SPILLED : BLOCK_READY;
	if (!succeeded)
		drop_slot(blocks, entry);
	if (!succeeded && !entry->is_spilling)
		drop_data(blocks, entry);
	entry->is_spilling = false;
	block_settle(blocks, entry);
}

int block_set_data(struct block_entry *entry, const uint8_t *data)
{
	entry->data = malloc(entry->bytes);
	if (!entry->data)
		return -ENOMEM;
	memcpy(entry->data, data, entry->bytes);
	return 0;
}

void block_set_scratch_checksum(struct block_entry *entry, uint32_t checksum)
{
	entry->scratch_checksum = checksum;
}

void block_set_verified(struct block_entry *entry, bool is_verified)
{
	atomic_store_explicit(&entry->is_verified, is_verified, memory_order_relaxed);
}

void block_detach(struct block_table *blocks, struct block_entry *entry)
{
	assert(entry->holds > 0 && entry->state == BLOCK_READY);
	if (entry->is_detached)
		return;
	entry->is_detached = true;
	drop_slot(blocks, entry);
	count_data(blocks, entry, -1);
	remove_entry(blocks, entry);
}

void block_add_sharers(struct block_entry *entry, unsigned added)
{
	entry->sharers += added;
	entry->is_handed_off = false;
}

void block_note_handoff(struct block_entry *entry, bool was_sharer)
{
	entry->sharers -= was_sharer && entry->sharers;
	entry->is_handed_off = entry->sharers == 0;
}

/* The recent blocks' limit is set aside, whether they reach it or not. */
static uint64_t committed_bytes(const struct block_table *blocks)
{
	return blocks->used_bytes - blocks->eviction.list_bytes[EVICT_RECENT] +
	       blocks->eviction.recent_limit_bytes;
}

uint64_t block_table_room_ahead(const struct block_table *blocks)
{
	uint64_t fixed_bytes = committed_bytes(blocks);

	for (int list = 0; list < EVICT_RECENT; list++)
		fixed_bytes -= blocks->eviction.list_bytes[list];
	return blocks->capacity_bytes - MIN(fixed_bytes, blocks->capacity_bytes);
}

bool block_table_has_room_to_fill(const struct block_table *blocks)
{
	return committed_bytes(blocks) < blocks->capacity_bytes / 8 * 7 ||
	       eviction_expired(&blocks->eviction);
}

static bool evict(struct block_table *blocks, struct eviction_node *node)
{
	if (!node)
		return false;

	struct block_entry *entry = CONTAINER_OF(node, struct block_entry, eviction);

	assert(is_evictable(entry));
	drop_data(blocks, entry);
	place(blocks, entry);
	return true;
}

bool block_table_make_room_to_fill(struct block_table *blocks, uint64_t bytes)
{
	while (committed_bytes(blocks) + bytes > blocks->capacity_bytes)
		if (!evict(blocks, eviction_expired(&blocks->eviction)))
			return false;
	return true;
}

bool block_table_make_room(struct block_table *blocks, uint64_t bytes)
{
	while (blocks->used_bytes + bytes > blocks->capacity_bytes)
		if (!evict(blocks, eviction_victim(&blocks->eviction)))
			return false;
	return true;
}

void block_table_check(const struct block_table *blocks, uint64_t charged_bytes, uint64_t claims)
{
	uint64_t list_bytes[EVICT_NEVER + 1] = {0};
	uint64_t used_bytes = charged_bytes, data_bytes = 0, slices = 0, spilled_bytes = 0;

	for (struct map_entry *place = NULL; (place = map_next(&blocks->entries, place));) {
		const struct block_entry *entry = CONTAINER_OF(place, struct block_entry, place);
		bool has_data = entry->state == BLOCK_READY ||
		                (entry->state == BLOCK_LOADING && !entry->is_spilling);

		assert(!entry->is_detached &&
		       (has_data || entry->is_spilling || (is_wanted(entry) && !entry->data)));
		assert((entry->eviction.list != EVICT_NEVER) == is_evictable(entry));
		list_bytes[entry->eviction.list] += entry->eviction.bytes;
		used_bytes += has_data ? entry->eviction.bytes : ENTRY_OVERHEAD_BYTES;
		data_bytes += has_data ? entry->bytes : 0;
		spilled_bytes += entry->has_slot ? entry->bytes : 0;
		slices += entry->slice != 0;
		claims -= entry->claims.due + entry->claims.pinned;
	}
	assert(used_bytes == blocks->used_bytes && data_bytes == blocks->data_bytes);
	assert(slices == blocks->slice_count && claims == 0);
	assert(spilled_bytes == blocks->scratch.data_bytes);
	assert(memcmp(list_bytes, blocks->eviction.list_bytes, sizeof(uint64_t) * EVICT_NEVER) ==
	       0);
}
