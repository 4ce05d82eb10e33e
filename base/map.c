#include "base/map.h"

#include <errno.h>
#include <stdlib.h>

static size_t bucket_count(const struct map *map)
{
	return map->buckets ? (size_t)1 << map->bits : 0;
}

static struct map_entry **bucket_of(const struct map *map, uint64_t key)
{
	return &map->buckets[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - map->bits)];
}

static void link_entry(struct map *map, struct map_entry *entry)
{
	struct map_entry **bucket = bucket_of(map, entry->key);

	entry->next = *bucket;
	*bucket = entry;
	map->count++;
}

static int map_grow(struct map *map)
{
	struct map grown = {.bits = map->buckets ? map->bits + 1 : 6};

	grown.buckets = calloc((size_t)1 << grown.bits, sizeof(*grown.buckets));
	if (!grown.buckets)
		return -ENOMEM;
	for (size_t i = 0; i < bucket_count(map); i++) {
		for (struct map_entry *entry = map->buckets[i], *next; entry; entry = next) {
			next = entry->next;
			link_entry(&grown, entry);
		}
	}
	free(map->buckets);
	*map = grown;
	return 0;
}

struct map_entry *map_find(const struct map *map, uint64_t key)
{
	struct map_entry *entry = map->buckets ? *bucket_of(map, key) : NULL;

	while (entry && entry->key != key)
		entry = entry->next;
	return entry;
}

int map_insert(struct map *map, struct map_entry *entry)
{
	if (map->count >= bucket_count(map) && map_grow(map) < 0)
		return -ENOMEM;
	link_entry(map, entry);
	return 0;
}

void map_remove(struct map *map, struct map_entry *entry)
{
	struct map_entry **link = bucket_of(map, entry->key);

	while (*link != entry)
		link = &(*link)->next;
	*link = entry->next;
	map->count--;
}

struct map_entry *map_next(const struct map *map, const struct map_entry *entry)
{
	struct map_entry *next = entry ? entry->next : NULL;

	for (size_t i = entry ? bucket_of(map, entry->key) - map->buckets + 1 : 0;
	     !next && i < bucket_count(map); i++)
		next = map->buckets[i];
	return next;
}

void map_clear(struct map *map, void (*release)(struct map_entry *entry))
{
	for (struct map_entry *entry = map_next(map, NULL), *next; entry; entry = next) {
		next = map_next(map, entry);
		release(entry);
	}
	free(map->buckets);
	*map = (struct map){0};
}
