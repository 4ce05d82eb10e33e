#include "cache/schedule/block_table.h"

#include <stdlib.h>

void block_table_init(struct block_table *blocks, uint64_t image_bytes)
{
	/* Under a shuffle, two reads of a block are at most two epochs apart. */
	*blocks = (struct block_table){.stale_after = MIN(image_bytes, UINT64_MAX / 1024) * 3};
	list_init(&blocks->queue);
	for (int rack = 0; rack < RACK_COUNT; rack++)
		list_init(&blocks->racks[rack]);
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
}

struct block_entry *block_table_find(struct block_table *blocks, uint64_t key)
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
		.rack = RACK_NONE,
		.slice = piece->slice,
	};
	list_init(&entry->link);
	list_init(&entry->claims);
	if (map_insert(&blocks->entries, &entry->place) < 0) {
		free(entry);
		return NULL;
	}
	blocks->used_bytes += ENTRY_OVERHEAD_BYTES;
	blocks->slice_count += entry->slice != 0;
	return entry;
}

static uint64_t data_cost(const struct block_entry *entry)
{
	return entry->bytes + ALLOCATION_OVERHEAD_BYTES;
}

static void move_to_rack(struct block_table *blocks, struct block_entry *entry, enum rack rack)
{
	uint64_t cost = data_cost(entry) + ENTRY_OVERHEAD_BYTES;

	if (entry->rack != RACK_NONE) {
		list_remove(&entry->link);
		blocks->rack_bytes[entry->rack] -= cost;
	}
	entry->rack = rack;
	if (rack != RACK_NONE) {
		list_append(&blocks->racks[rack], &entry->link);
		blocks->rack_bytes[rack] += cost;
		entry->used_at = blocks->now;
	}
}

static enum rack rack_for(const struct block_entry *entry)
{
	if (entry->holds || entry->pins)
		return RACK_NONE;
	if (entry->touched)
		return RACK_RECENT;
	if (entry->due)
		return RACK_AWAITED;
	return entry->proven ? RACK_PROVEN : RACK_SPARE;
}

static void place(struct block_table *blocks, struct block_entry *entry)
{
	if (entry->state == ENTRY_READY) {
		enum rack rack = rack_for(entry);

		if ((entry->spent && rack <= RACK_PROVEN) || (entry->damaged && !entry->holds))
			block_table_drop_data(blocks, entry);
		else if (rack != entry->rack)
			move_to_rack(blocks, entry, rack);
	}
	if (entry->state == ENTRY_ABSENT && !entry->holds && list_is_empty(&entry->claims) &&
	    list_is_empty(&entry->link)) {
		map_remove(&blocks->entries, &entry->place);
		blocks->used_bytes -= ENTRY_OVERHEAD_BYTES;
		blocks->slice_count -= entry->slice != 0;
		free(entry);
	}
}

static struct block_entry *oldest(struct block_table *blocks, enum rack rack)
{
	struct list *head = &blocks->racks[rack];

	return list_is_empty(head) ? NULL : CONTAINER_OF(head->next, struct block_entry, link);
}

static struct block_entry *newest(struct block_table *blocks, enum rack rack)
{
	struct list *head = &blocks->racks[rack];

	return list_is_empty(head) ? NULL : CONTAINER_OF(head->previous, struct block_entry, link);
}

void block_table_settle(struct block_table *blocks, struct block_entry *entry)
{
	place(blocks, entry);
	while (blocks->rack_bytes[RACK_RECENT] > blocks->recent_limit_bytes) {
		struct block_entry *cooled = oldest(blocks, RACK_RECENT);

		cooled->touched = false;
		place(blocks, cooled);
	}
}

void block_table_queue(struct block_table *blocks, struct block_entry *entry)
{
	if (entry->state != ENTRY_ABSENT || !list_is_empty(&entry->link))
		return;
	list_append(&blocks->queue, &entry->link);
	blocks->queued_bytes += data_cost(entry) + ENTRY_OVERHEAD_BYTES;
}

void block_table_unqueue(struct block_table *blocks, struct block_entry *entry)
{
	list_remove(&entry->link);
	blocks->queued_bytes -= data_cost(entry) + ENTRY_OVERHEAD_BYTES;
}

void block_table_begin_load(struct block_table *blocks, struct block_entry *entry)
{
	if (!list_is_empty(&entry->link))
		block_table_unqueue(blocks, entry);
	entry->state = ENTRY_LOADING;
	blocks->used_bytes += data_cost(entry);
	blocks->data_bytes += entry->bytes;
}

void block_table_drop_data(struct block_table *blocks, struct block_entry *entry)
{
	move_to_rack(blocks, entry, RACK_NONE);
	blocks->used_bytes -= data_cost(entry);
	blocks->data_bytes -= entry->bytes;
	free(entry->data);
	entry->data = NULL;
	entry->state = ENTRY_ABSENT;
	entry->touched = entry->proven = entry->spent = entry->damaged = entry->verified = false;
}

void block_table_refresh(struct block_table *blocks, struct block_entry *entry)
{
	move_to_rack(blocks, entry, entry->rack);
}

/* Everything but the recent rack, for which its limit is set aside whether it is full or not. */
static uint64_t committed_bytes(const struct block_table *blocks)
{
	return blocks->used_bytes - blocks->rack_bytes[RACK_RECENT] + blocks->recent_limit_bytes;
}

uint64_t block_table_room_ahead(const struct block_table *blocks)
{
	uint64_t fixed_bytes = committed_bytes(blocks);

	for (int rack = 0; rack < RACK_RECENT; rack++)
		fixed_bytes -= blocks->rack_bytes[rack];
	return blocks->capacity_bytes - MIN(fixed_bytes, blocks->capacity_bytes);
}

static struct block_entry *stale_entry(struct block_table *blocks)
{
	for (int rack = 0; rack <= RACK_PROVEN; rack++) {
		struct block_entry *entry = oldest(blocks, rack);

		if (entry && blocks->now - entry->used_at >= blocks->stale_after)
			return entry;
	}
	return NULL;
}

bool block_table_has_unused_room(struct block_table *blocks)
{
	return committed_bytes(blocks) < blocks->capacity_bytes / 8 * 7 || stale_entry(blocks);
}

static bool evict(struct block_table *blocks, struct block_entry *entry)
{
	if (!entry)
		return false;
	block_table_drop_data(blocks, entry);
	place(blocks, entry);
	return true;
}

bool block_table_make_room_from_stale(struct block_table *blocks, uint64_t bytes)
{
	while (committed_bytes(blocks) + bytes > blocks->capacity_bytes)
		if (!evict(blocks, stale_entry(blocks)))
			return false;
	return true;
}

bool block_table_make_room(struct block_table *blocks, uint64_t bytes)
{
	while (blocks->used_bytes + bytes > blocks->capacity_bytes) {
		struct block_entry *victim = stale_entry(blocks);

		for (int rack = 0; !victim && rack < RACK_RECENT; rack++)
			victim = newest(blocks, rack);
		if (!evict(blocks, victim ? victim : oldest(blocks, RACK_RECENT)))
			return false;
	}
	return true;
}
