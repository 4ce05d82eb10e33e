#include "cache/fetcher.h"

#include "image/block.h"

struct transfer {
	struct fetcher *fetcher;
	struct fetch fetch;
	struct buffer buffer;
	struct store_request request;
};

/* Each entry gets memory of its own, so that it can be freed alone and the gaps are not kept. */
static int copy_entries(const struct index *index, const struct fetch *fetch, const uint8_t *data)
{
	const uint8_t *checked = NULL;
	bool is_intact = false;

	for (size_t i = 0; i < fetch->entries.count; i++) {
		struct block_entry *entry = fetch->entries.items[i];
		const uint8_t *stored = data + (block_start(entry) - fetch->offset);
		size_t within = entry->slice ? (entry->slice - 1) * (size_t)SLICE_BYTES : 0;
		struct block whole = {.checksum = entry->checksum,
		                      .stored_bytes = BLOCK_BYTES,
		                      .codec = CODEC_RAW};

		/* A slice cannot be checked later, once the rest of its block has gone. */
		if (entry->slice && stored != checked)
			is_intact = block_is_intact(index, &whole, checked = stored);
		block_set_verified(entry, entry->slice && is_intact);
		if (block_set_data(entry, stored + within) < 0)
			return -ENOMEM;
	}
	return 0;
}

static void transfer_done(struct store_request *request)
{
	AUTO_FREE struct transfer *transfer = CONTAINER_OF(request, struct transfer, request);
	struct fetcher *fetcher = transfer->fetcher;
	struct fetch_result result = {
		.status = request->status,
		.disk_cache_status = request->disk_cache_status,
		.was_cached = request->was_cached,
		.error = &request->error,
	};

	if (result.status == 0 &&
	    copy_entries(fetcher->image->index, &transfer->fetch, request->data) < 0)
		result.status = error_no_memory(&request->error);
	buffers_return(&fetcher->buffers, transfer->buffer);
	scheduler_end_fetch(fetcher->scheduler, &transfer->fetch, &result);
}

int fetcher_submit(struct fetcher *fetcher, const struct fetch *fetch, bool data_fit)
{
	struct transfer *transfer = malloc(sizeof(*transfer));

	if (transfer)
		transfer->buffer = buffers_take(&fetcher->buffers, fetch->length);
	if (!transfer || !transfer->buffer.data) {
		free(transfer);
		return -ENOMEM;
	}
	transfer->fetcher = fetcher;
	transfer->fetch = *fetch;
	transfer->request = (struct store_request){
		.offset = fetch->offset,
		.length = fetch->length,
		.flags = (data_fit ? STORE_SOLE_COPY : 0) |
	                 (fetch->limits.is_retry ? STORE_FRESH : 0),
		.buffer = transfer->buffer.data,
		.done = transfer_done,
	};
	store_submit(fetcher->image->store, &transfer->request);
	return 0;
}
