#include "cache/schedule/fetch.h"

bool fetch_can_cover(const struct fetch *fetch, uint64_t start, uint64_t end)
{
	return fetch->length == 0 ||
	       (start >= fetch->offset &&
	        start <= fetch->offset + fetch->length + fetch->terms.max_gap &&
	        end <= fetch->offset + fetch->terms.max_length);
}

void fetch_cover(struct fetch *fetch, uint64_t start, uint64_t end)
{
	assert(fetch_can_cover(fetch, start, end));
	if (fetch->length == 0)
		fetch->offset = start;
	fetch->length = MAX(fetch->length, end - fetch->offset);
}

bool fetch_take(struct fetch *fetch, struct block_table *blocks, struct block_entry *entry,
                bool spills)
{
	if (array_push(&fetch->blocks, (struct fetched_block){entry, spills}) < 0)
		return false;
	if (fetch->terms.purpose == FETCH_UNSPILL)
		fetch->length += entry->bytes;
	else
		fetch_cover(fetch, block_start(entry), block_end(entry));
	block_begin_load(blocks, entry, spills);
	return true;
}

void fetch_begin(struct fetch *fetch, struct storage_profile *storage, uint64_t now_ns)
{
	if (fetch->terms.purpose != FETCH_UNSPILL)
		fetch->timing =
			storage_profile_start(storage, fetch->offset, fetch->length, now_ns);
}

void fetch_end(struct fetch *fetch, struct block_table *blocks, struct storage_profile *storage,
               const struct fetch_result *result, uint64_t now_ns)
{
	bool unspills = fetch->terms.purpose == FETCH_UNSPILL;

	if (!unspills)
		storage_profile_finish(storage, &fetch->timing, result->was_cached,
		                       fetch->terms.purpose == FETCH_PROBE, now_ns);
	if (result->scratch_failed)
		scratch_set_capacity(&blocks->scratch, 0);
	for (size_t i = 0; i < fetch->blocks.count; i++) {
		const struct fetched_block *block = &fetch->blocks.items[i];
		bool is_lost = result->scratch_failed && (unspills || block->spills);

		block_end_load(blocks, block->entry, result->status == 0 && !is_lost);
	}
	free(TAKE(fetch->blocks.items));
}
