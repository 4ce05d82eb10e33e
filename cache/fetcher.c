/* Carries out the scheduler's fetches. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "cache/private.h"
#include "image/block.h"

struct transfer {
	struct cache *cache;
	struct fetch fetch;
	struct buffer buffer;
	struct store_request request;
};

/* A slice cannot be checked later, once the rest of its block has gone. */
static void check_slices(const struct index *index, const struct fetch *fetch, const uint8_t *data)
{
	const struct block_entry *last = NULL;

	for (size_t i = 0; i < fetch->entries.count; i++) {
		struct block_entry *entry = fetch->entries.items[i];
		struct block block = {.checksum = entry->checksum,
		                      .stored_bytes = BLOCK_BYTES,
		                      .codec = CODEC_RAW};

		if (!entry->slice)
			continue;
		entry->verified =
			last && entry_start(last) == entry_start(entry)
				? last->verified
				: block_is_intact(index, &block,
		                                  data + (entry_start(entry) - fetch->offset));
		last = entry;
	}
}

/* Each piece gets memory of its own, so that it can be freed alone and the gaps are not kept. */
static int copy_pieces(const struct index *index, const struct fetch *fetch,
                       struct store_request *request)
{
	check_slices(index, fetch, request->data);
	for (size_t i = 0; i < fetch->entries.count; i++) {
		struct block_entry *entry = fetch->entries.items[i];
		size_t within = entry->slice ? (entry->slice - 1) * (size_t)SLICE_BYTES : 0;

		entry->data = malloc(entry->bytes);
		if (!entry->data)
			return error_no_memory(&request->error);
		memcpy(entry->data, request->data + (entry_start(entry) - fetch->offset) + within,
		       entry->bytes);
	}
	return 0;
}

static void end_fetch(struct cache *cache, struct fetch *fetch, int status, uint64_t now_ns)
{
	scheduler_end_fetch(&cache->scheduler, fetch, status, now_ns);
	LIST_FOR_EACH(link, &cache->waiters) {
		struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);

		if (!demand_is_waiting(&waiter->demand))
			pthread_cond_signal(&waiter->served);
	}
	if (fetch->purpose == FETCH_FILL && !cache->scheduler.fill_flights)
		planning_request(cache);
	pthread_cond_broadcast(&cache->fetch_ended);
}

static void transfer_done(struct store_request *request)
{
	AUTO_FREE struct transfer *transfer = CONTAINER_OF(request, struct transfer, request);
	struct cache *cache = transfer->cache;
	int status = request->status < 0
	                     ? request->status
	                     : copy_pieces(cache->image->index, &transfer->fetch, request);

	transfer->fetch.timing.was_cached = request->was_cached;

	pthread_mutex_lock(&cache->lock);
	buffers_return(&cache->buffers, transfer->buffer,
	               cache->scheduler.flight_limit_bytes + MIB);
	if (status < 0)
		cache->storage_error = request->error;
	end_fetch(cache, &transfer->fetch, status, clock_now_ns());
	transfers_start(cache);
	pthread_mutex_unlock(&cache->lock);
}

static int transfer_submit(struct cache *cache, const struct fetch *fetch)
{
	struct transfer *transfer = malloc(sizeof(*transfer));

	if (transfer)
		transfer->buffer = buffers_take(&cache->buffers, fetch->length);
	if (!transfer || !transfer->buffer.data) {
		free(transfer);
		return error_no_memory(&cache->storage_error);
	}
	transfer->cache = cache;
	transfer->fetch = *fetch;
	transfer->request = (struct store_request){
		.offset = fetch->offset,
		.length = fetch->length,
		.flags = (cache->budget.data_fit ? STORE_SOLE_COPY : 0) |
	                 (fetch->fresh ? STORE_FRESH : 0),
		.buffer = transfer->buffer.data,
		.done = transfer_done,
	};
	store_submit(cache->image->store, &transfer->request);
	return 0;
}

void transfers_start(struct cache *cache)
{
	struct scheduler *scheduler = &cache->scheduler;
	uint64_t now_ns = clock_now_ns();
	struct fetch fetch;

	while (!cache->closing && scheduler_next_fetch(scheduler, &fetch, now_ns))
		if (transfer_submit(cache, &fetch) < 0)
			end_fetch(cache, &fetch, -ENOMEM, now_ns);

	if (scheduler_needs_planner(scheduler))
		planning_request(cache);
	else if (scheduler_deadline_ns(scheduler, now_ns) != UINT64_MAX)
		pthread_cond_signal(&cache->planning_wanted);
}
