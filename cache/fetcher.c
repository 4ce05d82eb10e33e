#include "cache/fetcher.h"

#include <string.h>

#include "base/log.h"
#include "image/block.h"
#include "store/disk_cache/scratch_file.h"

#define SCRATCH_THREADS 16

struct transfer {
	struct fetcher *fetcher;
	struct fetch fetch;
	struct buffer buffer;
	struct store_request request;
	struct job job;
	int scratch_status;
};

void fetcher_destroy(struct fetcher *fetcher)
{
	workers_destroy(fetcher->scratch_workers);
	scratch_file_close(fetcher->scratch);
	buffers_set_limit(&fetcher->buffers, 0, true);
}

void fetcher_review_scratch(struct fetcher *fetcher)
{
	const struct index_summary *summary = index_summary(fetcher->image->index);
	struct store *store = fetcher->image->store;

	if (fetcher->has_tried_scratch || !store_has_disk_cache(store) || !scratch_suits(summary) ||
	    scheduler_status(fetcher->scheduler).lap_bytes <= store_disk_cache_limit(store))
		return;
	fetcher->has_tried_scratch = true;

	int64_t bytes = workers_create(SCRATCH_THREADS, &fetcher->scratch_workers);

	if (bytes == 0)
		bytes = store_open_scratch(store, &fetcher->scratch);
	if (bytes > 0)
		scheduler_set_scratch(fetcher->scheduler, bytes);
	else
		log_notice("going on without a scratch file: %s", strerror((int)-bytes));
}

static uint64_t slot_offset(const struct block_entry *entry)
{
	return (uint64_t)entry->scratch_page * SCRATCH_PAGE_BYTES;
}

static void finish(struct transfer *transfer, int status)
{
	struct fetcher *fetcher = transfer->fetcher;
	struct store_request *request = &transfer->request;
	struct fetch_result result = {
		.status = status < 0 ? error_no_memory(&request->error) : request->status,
		.disk_cache_status = request->disk_cache_status,
		.scratch_failed = transfer->scratch_status < 0,
		.was_cached = request->was_cached,
		.error = &request->error,
	};

	if (result.scratch_failed && !atomic_exchange(&fetcher->scratch_has_failed, true))
		log_warning("going on without the scratch file: %s",
		            transfer->scratch_status == -EBADMSG
		                    ? "its data are damaged"
		                    : strerror(-transfer->scratch_status));
	buffers_return(&fetcher->buffers, transfer->buffer);
	scheduler_end_fetch(fetcher->scheduler, &transfer->fetch, &result);
	free(transfer);
}

static void spill(struct transfer *transfer, struct block_entry *entry, const uint8_t *data)
{
	uint32_t checksum = 0;

	if (transfer->scratch_status == 0)
		transfer->scratch_status =
			scratch_file_write(transfer->fetcher->scratch, slot_offset(entry), data,
		                           entry->bytes, &checksum);
	block_set_scratch_checksum(entry, checksum);
}

/* Each entry gets memory of its own, so that it can be freed alone and the gaps are not kept. */
static void place_blocks(struct job *job)
{
	struct transfer *transfer = CONTAINER_OF(job, struct transfer, job);
	const struct fetch *fetch = &transfer->fetch;
	const uint8_t *checked = NULL;
	bool is_intact = false;
	int status = 0;

	for (size_t i = 0; status == 0 && i < fetch->blocks.count; i++) {
		struct block_entry *entry = fetch->blocks.items[i].entry;
		const uint8_t *stored =
			transfer->request.data + (block_start(entry) - fetch->offset);
		size_t within = entry->slice ? (entry->slice - 1) * (size_t)SLICE_BYTES : 0;
		struct block whole = {.offset = block_start(entry),
		                      .checksum = entry->checksum,
		                      .stored_bytes = BLOCK_BYTES,
		                      .codec = CODEC_RAW};

		/* A slice cannot be checked later, once the rest of its block has gone. */
		if (entry->slice && stored != checked)
			is_intact = block_is_intact(transfer->fetcher->image->index, &whole,
			                            checked = stored);
		block_set_verified(entry, entry->slice && is_intact);
		if (fetch->blocks.items[i].spills)
			spill(transfer, entry, stored + within);
		else
			status = block_set_data(entry, stored + within);
	}
	finish(transfer, status);
}

static void unspill(struct job *job)
{
	struct transfer *transfer = CONTAINER_OF(job, struct transfer, job);
	const struct fetch *fetch = &transfer->fetch;
	int status = 0;

	for (size_t i = 0; status == 0 && i < fetch->blocks.count; i++) {
		struct block_entry *entry = fetch->blocks.items[i].entry;

		transfer->scratch_status = scratch_file_read(
			transfer->fetcher->scratch, slot_offset(entry), transfer->buffer.data,
			entry->bytes, entry->scratch_checksum);
		if (transfer->scratch_status < 0)
			break;
		status = block_set_data(entry, transfer->buffer.data);
	}
	finish(transfer, status);
}

/* The store's thread must not wait for the scratch file. */
static void transfer_done(struct store_request *request)
{
	struct transfer *transfer = CONTAINER_OF(request, struct transfer, request);
	bool any_spills = false;

	for (size_t i = 0; i < transfer->fetch.blocks.count; i++)
		any_spills |= transfer->fetch.blocks.items[i].spills;
	if (request->status < 0)
		finish(transfer, 0);
	else if (any_spills)
		workers_post(transfer->fetcher->scratch_workers, &transfer->job, place_blocks);
	else
		place_blocks(&transfer->job);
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
	transfer->scratch_status = 0;
	transfer->request = (struct store_request){
		.offset = fetch->offset,
		.length = fetch->length,
		.flags = (data_fit ? STORE_SOLE_COPY : 0) |
	                 (fetch->terms.is_retry ? STORE_FRESH : 0) |
	                 (fetch->terms.is_in_order ? STORE_IN_ORDER : 0),
		.buffer = transfer->buffer.data,
		.done = transfer_done,
	};
	if (fetch->terms.purpose == FETCH_UNSPILL)
		workers_post(fetcher->scratch_workers, &transfer->job, unspill);
	else
		store_submit(fetcher->image->store, &transfer->request);
	return 0;
}
