#include "source/source.h"

#include <string.h>
#include <xxhash.h>

#include "base/memory.h"
#include "image/merge.h"
#include "source/loose.h"
#include "store/file_set.h"
#include "store/joined_store.h"

static_assert(MAX_GIVEN_LAYERS + 2 == MAX_LAYERS, "the base and the changes are layers too");

/* One page of an index holds about this many nodes. */
#define NODES_PER_PAGE 400

struct locations {
	char *text;
	const char *items[MAX_LAYERS];
	size_t count;
};

static void locations_release(struct locations *locations)
{
	free(locations->text);
}
#define AUTO_LOCATIONS __attribute__((cleanup(locations_release))) struct locations

static int list_locations(const char *base, const struct source_options *options,
                          struct locations *locations, struct error *error)
{
	char *rest = strdup(options->layers ?: "");

	*locations = (struct locations){rest, {base}, 1};
	if (!rest)
		return error_no_memory(error);
	while (*rest)
		locations->items[locations->count++] = strsep(&rest, "\n");
	if (options->changes)
		locations->items[locations->count++] = options->changes;
	return 0;
}

int source_open_alone(const char *location, const struct source_options *options,
                      struct image **out, struct error *error)
{
	return file_set_is_at(location) ? loose_open(location, options, false, out, error)
	                                : image_open(location, &options->store, out, error);
}

/* The changes are local, and may differ at every mount, so nothing of them is kept. */
static int open_layer(const char *location, const struct source_options *options,
                      struct image **out, struct error *error)
{
	struct source_options uncached = {.memory_bytes = options->memory_bytes};

	return location == options->changes ? loose_open(location, &uncached, true, out, error)
	                                    : source_open_alone(location, options, out, error);
}

/* Merging looks into the base all over, and one page after another would be a round trip each. */
static void prepare_base(struct index *const *indexes, size_t count,
                         const struct source_options *options)
{
	uint64_t touched_count = 0;

	for (size_t i = 1; i < count; i++)
		touched_count += index_summary(indexes[i])->node_count;
	index_set_memory_limit(indexes[0],
	                       (options->memory_bytes ?: memory_measure().available_bytes) / 2);
	if (touched_count * NODES_PER_PAGE >= index_summary(indexes[0])->node_count)
		index_preload(indexes[0]);
}

static int join_layers(struct image *image, const struct source_options *options,
                       struct error *error)
{
	struct index *indexes[MAX_LAYERS];
	struct joined_part parts[MAX_LAYERS];
	size_t count = image->layers.count;

	assert(count > 1);
	for (size_t i = 0; i < count; i++)
		indexes[i] = image->layers.items[i]->index;
	prepare_base(indexes, count, options);

	int status = index_open_layers(indexes, count, &image->index, error);

	for (size_t i = 0; status == 0 && i < count; i++)
		parts[i] = (struct joined_part){image->layers.items[i]->store,
		                                index_layer_address(image->index, i),
		                                index_summary(indexes[i])->data_end};
	return status ?: joined_store_open(parts, count, &image->store, error);
}

int source_open_image(const char *location, const struct source_options *options,
                      struct image **out, struct error *error)
{
	if (!options->layers && !options->changes)
		return source_open_alone(location, options, out, error);

	AUTO(image) image = calloc(1, sizeof(*image));
	AUTO_LOCATIONS locations;
	int status = list_locations(location, options, &locations, error);

	if (status == 0 && (!image || array_reserve(&image->layers, locations.count) < 0))
		return error_no_memory(error);
	for (size_t i = 0; status == 0 && i < locations.count; i++) {
		status = open_layer(locations.items[i], options, &image->layers.items[i], error);
		image->layers.count += status == 0;
	}
	if (status == 0)
		status = join_layers(image, options, error);
	if (status == 0)
		*out = TAKE(image);
	return status;
}

static uint64_t chain(uint64_t fingerprint, uint64_t next)
{
	return XXH3_64bits_withSeed(&next, sizeof(next), fingerprint);
}

static uint64_t own_fingerprint(const struct image *image)
{
	const struct index_summary *summary = index_summary(image->index);

	return image->stamp ^ (summary->is_loose ? 0 : summary->identity[0]);
}

uint64_t source_fingerprint(const struct image *image)
{
	uint64_t fingerprint = image->layers.count ? 0 : chain(0, own_fingerprint(image));

	for (size_t i = 0; i < image->layers.count; i++)
		fingerprint = chain(fingerprint, own_fingerprint(image->layers.items[i]));
	return fingerprint;
}

int source_find_fingerprint(const char *location, const struct source_options *options,
                            uint64_t *fingerprint, struct error *error)
{
	struct store_options store = options->store;
	AUTO_LOCATIONS locations;
	int status = list_locations(location, options, &locations, error);

	store.cache_dir = NULL;
	*fingerprint = 0;
	for (size_t i = 0; status == 0 && i < locations.count; i++) {
		const char *layer = locations.items[i];
		AUTO(file_set) files = NULL;
		AUTO(image) image = NULL;

		if (file_set_is_at(layer))
			status = file_set_open(layer, &store, &files, error);
		else if (layer != options->changes) /* or else no mount has made it */
			status = image_open(layer, &store, &image, error);
		*fingerprint = chain(*fingerprint, files   ? file_set_fingerprint(files)
		                                   : image ? own_fingerprint(image)
		                                           : 0);
	}
	return status;
}
