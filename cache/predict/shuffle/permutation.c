#include "cache/predict/shuffle/permutation.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct permutation {
	struct list link;
	unsigned references;
	struct mt19937 origin;
	struct mt19937 generator;
	uint32_t count;
	uint32_t settled; /* the positions below this are final */
	uint32_t *positions;
	uint32_t items[]; /* each xor its position, so that zeros are the unshuffled state */
};

struct permutation *permutation_get(struct list *pool, const struct mt19937 *generator,
                                    uint32_t count)
{
	struct permutation *permutation;

	for (struct list *link = pool ? pool->next : NULL; link != pool; link = link->next) {
		permutation = CONTAINER_OF(link, struct permutation, link);
		if (permutation->count == count &&
		    memcmp(&permutation->origin, generator, sizeof(*generator)) == 0)
			return permutation_share(permutation);
	}
	permutation = calloc(1, sizeof(*permutation) + count * sizeof(uint32_t));
	if (!permutation)
		return NULL;
	permutation->origin = permutation->generator = *generator;
	permutation->count = count;
	list_init(&permutation->link);
	if (pool)
		permutation_join(permutation, pool);
	return permutation_share(permutation);
}

struct permutation *permutation_of_seed(struct list *pool, uint32_t seed, uint32_t count)
{
	struct mt19937 generator;

	mt19937_seed(&generator, seed);
	return permutation_get(pool, &generator, count);
}

struct permutation *permutation_share(struct permutation *permutation)
{
	if (permutation)
		permutation->references++;
	return permutation;
}

void permutation_put(struct permutation *permutation)
{
	if (!permutation || --permutation->references > 0)
		return;
	list_remove(&permutation->link);
	free(permutation->positions);
	free(permutation);
}

const struct mt19937 *permutation_origin(const struct permutation *permutation)
{
	return &permutation->origin;
}

uint32_t permutation_at(struct permutation *permutation, uint32_t position)
{
	uint32_t *items = permutation->items;

	while (permutation->settled <= position) {
		uint32_t here = permutation->settled++;
		uint32_t there =
			here + mt19937_next(&permutation->generator) % (permutation->count - here);
		uint32_t displaced = items[here] ^ here;

		items[here] = items[there] ^ there ^ here;
		items[there] = displaced ^ there;
	}
	return items[position] ^ position;
}

uint32_t permutation_find(struct permutation *permutation, uint32_t item, uint32_t first,
                          uint32_t stride, uint32_t tries)
{
	for (uint32_t at = first; at < permutation->count && tries > 0; at += stride, tries--) {
		if (permutation_at(permutation, at) == item)
			return at;
	}
	return NO_POSITION;
}

int permutation_invert(struct permutation *permutation)
{
	if (permutation->positions)
		return 0;
	permutation->positions = malloc(permutation->count * sizeof(uint32_t));
	if (!permutation->positions)
		return -ENOMEM;
	for (uint32_t position = 0; position < permutation->count; position++)
		permutation->positions[permutation_at(permutation, position)] = position;
	return 0;
}

uint32_t permutation_position(const struct permutation *permutation, uint32_t item)
{
	return permutation->positions[item];
}

void permutation_join(struct permutation *permutation, struct list *pool)
{
	list_append(pool, &permutation->link);
}

uint64_t permutation_pool_bytes(struct list *pool)
{
	uint64_t bytes = 0;

	LIST_FOR_EACH(link, pool) {
		const struct permutation *permutation =
			CONTAINER_OF(link, struct permutation, link);
		unsigned arrays = permutation->positions ? 2 : 1;

		bytes += sizeof(*permutation) + arrays * sizeof(uint32_t) * permutation->count;
	}
	return bytes;
}
