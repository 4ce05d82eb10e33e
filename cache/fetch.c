#include "cache/fetch.h"

bool fetch_can_take(const struct fetch *fetch, const struct entry *entry)
{
	uint64_t offset = entry->offset.key;

	return fetch->entries.count == 0 ||
	       (offset >= fetch->offset &&
	        offset <= fetch->offset + fetch->length + fetch->max_gap &&
	        offset + entry->bytes <= fetch->offset + fetch->max_length);
}

bool fetch_take(struct fetch *fetch, struct shelf *shelf, struct entry *entry)
{
	if (array_push(&fetch->entries, entry) < 0)
		return false;
	if (fetch->entries.count == 1)
		fetch->offset = entry->offset.key;
	fetch->length = MAX(fetch->length, entry->offset.key + entry->bytes - fetch->offset);
	shelf_begin_load(shelf, entry);
	return true;
}
