/* A hash table from integers to members that embed a map_entry. All zeros is an empty map. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct map_entry {
	uint64_t key;
	struct map_entry *next;
};

struct map {
	struct map_entry **buckets;
	size_t count;
	unsigned bits;
};

struct map_entry *map_find(const struct map *map, uint64_t key);

/* The entry's key must be absent. Returns 0 or -ENOMEM. */
int map_insert(struct map *map, struct map_entry *entry);
void map_remove(struct map *map, struct map_entry *entry);

/* The entry after @entry in no particular order, the first after NULL, or NULL at the end. */
struct map_entry *map_next(const struct map *map, const struct map_entry *entry);

/* Passes each entry to @release, and leaves the map empty. */
void map_clear(struct map *map, void (*release)(struct map_entry *entry));
