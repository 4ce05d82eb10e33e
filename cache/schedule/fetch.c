#include "cache/schedule/fetch.h"

bool fetch_can_take(const struct fetch *fetch, const struct block_entry *entry)
{
	uint64_t offset = entry_start(entry);

	return fetch->entries.count == 0 ||
	       (offset >= fetch->offset &&
	        offset <= fetch->offset + fetch->length + fetch->max_gap &&
	        entry_end(entry) <= fetch->offset + fetch->max_length);
}

bool fetch_take(struct fetch *fetch, struct block_table *blocks, struct block_entry *entry)
{
	if (array_push(&fetch->entries, entry) < 0)
		return false;
	if (fetch->entries.count == 1)
		fetch->offset = entry_start(entry);
	fetch->length = MAX(fetch->length, entry_end(entry) - fetch->offset);
	block_table_begin_load(blocks, entry);
	return true;
}
