#include "store/joined_store.h"

#include <string.h>

#include "store/backend.h"
#include "store/split.h"

struct joined_store {
	struct store store;
	size_t count;
	struct joined_part parts[];
};

static struct joined_store *joined_of(struct store *store)
{
	return CONTAINER_OF(store, struct joined_store, store);
}

static void joined_submit(struct store *store, struct store_request *request)
{
	const struct joined_store *joined = joined_of(store);
	struct split *split = split_begin(request, NULL);

	if (!split)
		return;
	for (const struct joined_part *part = joined->parts; part < joined->parts + joined->count;
	     part++) {
		uint64_t start = MAX(request->offset, part->start);
		uint64_t end = MIN(request->offset + request->length, part->start + part->bytes);
		struct store_request *piece =
			start < end ? split_part(split, start, end, start - part->start) : NULL;

		if (piece)
			store_submit(part->store, piece);
	}
	split_end(split, 0, NULL);
}

static void joined_count(struct store *store, struct store_counters *counters)
{
	for (size_t i = 0; i < joined_of(store)->count; i++) {
		struct store_counters own;

		store_count(joined_of(store)->parts[i].store, &own);
		counters->requests += own.requests;
		counters->bytes += own.bytes;
		counters->retries += own.retries;
		counters->page_cache_bytes += own.page_cache_bytes;
		counters->disk_cache_bytes += own.disk_cache_bytes;
		counters->disk_cache_held_bytes += own.disk_cache_held_bytes;
		counters->range_cache_bytes += own.range_cache_bytes;
		counters->range_cache_failures += own.range_cache_failures;
	}
}

static struct store *joined_part_at(struct store *store, uint64_t *offset)
{
	const struct joined_part *part = &joined_of(store)->parts[joined_of(store)->count - 1];

	while (part->start > *offset)
		part--;
	*offset -= part->start;
	return part->store;
}

static void joined_close(UNUSED struct store *store)
{
}

int joined_store_open(const struct joined_part *parts, size_t count, struct store **out,
                      struct error *error)
{
	static const struct store_operations operations = {joined_submit, joined_close,
	                                                   joined_count, joined_part_at};
	struct joined_store *joined = calloc(1, sizeof(*joined) + count * sizeof(*parts));
	const struct store *first = parts[0].store;

	if (!joined)
		return error_no_memory(error);
	AUTO(store) store = &joined->store;

	*store = (struct store){&operations, strdup(first->name), first->engine, first->is_remote,
	                        .size = parts[count - 1].start + parts[count - 1].bytes};
	joined->count = count;
	memcpy(joined->parts, parts, count * sizeof(*parts));

	int status = store->name ? store_complete(store, &(struct store_options){0}, error)
	                         : error_no_memory(error);

	if (status == 0)
		*out = TAKE(store);
	return status;
}
