#include "cache/schedule/block_table.h"

#include <stdlib.h>

void shelf_init(struct shelf *shelf, uint64_t image_bytes)
{
	/* Under a shuffle, two reads of a block are at most two epochs apart. */
	*shelf = (struct shelf){.stale_after = MIN(image_bytes, UINT64_MAX / 1024) * 3};
	list_init(&shelf->queue);
	for (int rack = 0; rack < RACK_COUNT; rack++)
		list_init(&shelf->racks[rack]);
}

static void entry_free(struct map_entry *place)
{
	struct entry *entry = CONTAINER_OF(place, struct entry, place);

	free(entry->data);
	free(entry);
}

void shelf_destroy(struct shelf *shelf)
{
	map_clear(&shelf->entries, entry_free);
}

struct entry *shelf_find(struct shelf *shelf, uint64_t key)
{
	struct map_entry *found = map_find(&shelf->entries, key);

	return found ? CONTAINER_OF(found, struct entry, place) : NULL;
}

struct entry *shelf_get(struct shelf *shelf, const struct piece *piece)
{
	struct entry *entry = shelf_find(shelf, piece_key(piece));

	if (entry)
		return entry;
	entry = malloc(sizeof(*entry));
	if (!entry)
		return NULL;
	*entry = (struct entry){
		.place.key = piece_key(piece),
		.checksum = piece->block.checksum,
		.bytes = piece_held_bytes(piece),
		.rack = RACK_NONE,
		.slice = piece->slice,
	};
	list_init(&entry->link);
	list_init(&entry->claims);
	if (map_insert(&shelf->entries, &entry->place) < 0) {
		free(entry);
		return NULL;
	}
	shelf->used_bytes += ENTRY_OVERHEAD_BYTES;
	shelf->slice_count += entry->slice != 0;
	return entry;
}

static uint64_t data_cost(const struct entry *entry)
{
	return entry->bytes + ALLOCATION_OVERHEAD_BYTES;
}

static void move_to_rack(struct shelf *shelf, struct entry *entry, enum rack rack)
{
	uint64_t cost = data_cost(entry) + ENTRY_OVERHEAD_BYTES;

	if (entry->rack != RACK_NONE) {
		list_remove(&entry->link);
		shelf->rack_bytes[entry->rack] -= cost;
	}
	entry->rack = rack;
	if (rack != RACK_NONE) {
		list_append(&shelf->racks[rack], &entry->link);
		shelf->rack_bytes[rack] += cost;
		entry->used_at = shelf->now;
	}
}

static enum rack rack_for(const struct entry *entry)
{
	if (entry->holds || entry->pins)
		return RACK_NONE;
	if (entry->touched)
		return RACK_RECENT;
	if (entry->due)
		return RACK_AWAITED;
	return entry->proven ? RACK_PROVEN : RACK_SPARE;
}

static void place(struct shelf *shelf, struct entry *entry)
{
	if (entry->state == ENTRY_READY) {
		enum rack rack = rack_for(entry);

		if ((entry->spent && rack <= RACK_PROVEN) || (entry->damaged && !entry->holds))
			shelf_drop_data(shelf, entry);
		else if (rack != entry->rack)
			move_to_rack(shelf, entry, rack);
	}
	if (entry->state == ENTRY_ABSENT && !entry->holds && list_is_empty(&entry->claims) &&
	    list_is_empty(&entry->link)) {
		map_remove(&shelf->entries, &entry->place);
		shelf->used_bytes -= ENTRY_OVERHEAD_BYTES;
		shelf->slice_count -= entry->slice != 0;
		free(entry);
	}
}

static struct entry *oldest(struct shelf *shelf, enum rack rack)
{
	struct list *head = &shelf->racks[rack];

	return list_is_empty(head) ? NULL : CONTAINER_OF(head->next, struct entry, link);
}

static struct entry *newest(struct shelf *shelf, enum rack rack)
{
	struct list *head = &shelf->racks[rack];

	return list_is_empty(head) ? NULL : CONTAINER_OF(head->previous, struct entry, link);
}

void shelf_settle(struct shelf *shelf, struct entry *entry)
{
	place(shelf, entry);
	while (shelf->rack_bytes[RACK_RECENT] > shelf->recent_limit_bytes) {
		struct entry *cooled = oldest(shelf, RACK_RECENT);

		cooled->touched = false;
		place(shelf, cooled);
	}
}

void shelf_queue(struct shelf *shelf, struct entry *entry)
{
	if (entry->state != ENTRY_ABSENT || !list_is_empty(&entry->link))
		return;
	list_append(&shelf->queue, &entry->link);
	shelf->queued_bytes += data_cost(entry) + ENTRY_OVERHEAD_BYTES;
}

void shelf_unqueue(struct shelf *shelf, struct entry *entry)
{
	list_remove(&entry->link);
	shelf->queued_bytes -= data_cost(entry) + ENTRY_OVERHEAD_BYTES;
}

void shelf_begin_load(struct shelf *shelf, struct entry *entry)
{
	if (!list_is_empty(&entry->link))
		shelf_unqueue(shelf, entry);
	entry->state = ENTRY_LOADING;
	shelf->used_bytes += data_cost(entry);
	shelf->data_bytes += entry->bytes;
}

void shelf_drop_data(struct shelf *shelf, struct entry *entry)
{
	move_to_rack(shelf, entry, RACK_NONE);
	shelf->used_bytes -= data_cost(entry);
	shelf->data_bytes -= entry->bytes;
	free(entry->data);
	entry->data = NULL;
	entry->state = ENTRY_ABSENT;
	entry->touched = entry->proven = entry->spent = entry->damaged = entry->verified = false;
}

void shelf_refresh(struct shelf *shelf, struct entry *entry)
{
	move_to_rack(shelf, entry, entry->rack);
}

/* Everything but the recent rack, for which its limit is set aside whether it is full or not. */
static uint64_t committed_bytes(const struct shelf *shelf)
{
	return shelf->used_bytes - shelf->rack_bytes[RACK_RECENT] + shelf->recent_limit_bytes;
}

uint64_t shelf_room_ahead(const struct shelf *shelf)
{
	uint64_t fixed_bytes = committed_bytes(shelf);

	for (int rack = 0; rack < RACK_RECENT; rack++)
		fixed_bytes -= shelf->rack_bytes[rack];
	return shelf->capacity_bytes - MIN(fixed_bytes, shelf->capacity_bytes);
}

static struct entry *stale_entry(struct shelf *shelf)
{
	for (int rack = 0; rack <= RACK_PROVEN; rack++) {
		struct entry *entry = oldest(shelf, rack);

		if (entry && shelf->now - entry->used_at >= shelf->stale_after)
			return entry;
	}
	return NULL;
}

bool shelf_has_unused_room(struct shelf *shelf)
{
	return committed_bytes(shelf) < shelf->capacity_bytes / 8 * 7 || stale_entry(shelf);
}

static bool evict(struct shelf *shelf, struct entry *entry)
{
	if (!entry)
		return false;
	shelf_drop_data(shelf, entry);
	place(shelf, entry);
	return true;
}

bool shelf_make_room_from_stale(struct shelf *shelf, uint64_t bytes)
{
	while (committed_bytes(shelf) + bytes > shelf->capacity_bytes)
		if (!evict(shelf, stale_entry(shelf)))
			return false;
	return true;
}

bool shelf_make_room(struct shelf *shelf, uint64_t bytes)
{
	while (shelf->used_bytes + bytes > shelf->capacity_bytes) {
		struct entry *victim = stale_entry(shelf);

		for (int rack = 0; !victim && rack < RACK_RECENT; rack++)
			victim = newest(shelf, rack);
		if (!evict(shelf, victim ? victim : oldest(shelf, RACK_RECENT)))
			return false;
	}
	return true;
}
