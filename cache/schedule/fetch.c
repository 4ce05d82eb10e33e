#include "cache/schedule/fetch.h"

bool fetch_can_cover(const struct fetch *fetch, uint64_t start, uint64_t end)
{
	return fetch->length == 0 ||
	       (start >= fetch->offset &&
	        start <= fetch->offset + fetch->length + fetch->limits.max_gap &&
	        end <= fetch->offset + fetch->limits.max_length);
}

void fetch_cover(struct fetch *fetch, uint64_t start, uint64_t end)
{
	assert(fetch_can_cover(fetch, start, end));
	if (fetch->length == 0)
		fetch->offset = start;
	fetch->length = MAX(fetch->length, end - fetch->offset);
}

bool fetch_take(struct fetch *fetch, struct block_table *blocks, struct block_entry *entry)
{
	if (array_push(&fetch->entries, entry) < 0)
		return false;
	fetch_cover(fetch, block_start(entry), block_end(entry));
	block_begin_load(blocks, entry);
	return true;
}

void fetch_begin(struct fetch *fetch, struct storage_profile *storage, uint64_t now_ns)
{
	fetch->timing = storage_profile_start(storage, fetch->offset, fetch->length, now_ns);
}

void fetch_end(struct fetch *fetch, struct block_table *blocks, bool succeeded)
{
	for (size_t i = 0; i < fetch->entries.count; i++)
		block_end_load(blocks, fetch->entries.items[i], succeeded);
	free(TAKE(fetch->entries.items));
}
