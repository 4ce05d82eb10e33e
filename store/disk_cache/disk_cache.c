/*
 * An image in use gives way only to a scratch file: under a shuffle or a cycle, keeping what came
 * first beats any replacement. It fetches nothing of its own accord: the scheduler's fill does
 * that.
 *
 * A request grows to whole pages, for which its buffer has room, so nothing is copied.
 */
#include "store/disk_cache/disk_cache.h"

#include <assert.h>

#include "base/clock.h"
#include "base/log.h"
#include "store/disk_cache/cache_file.h"

#define LEASE_POLL_NS (2 * NS_PER_MS)
/* Whoever holds a lease for longer may be stopped, or cut off from the origin. */
#define LEASE_PATIENCE_NS (2 * NS_PER_S)

/* The work on one request. One thread at a time has it. */
struct transfer {
	struct disk_cache *cache;
	struct store_request *request;
	struct page_span span;
	struct page_span fetched; /* the part of it that comes from the origin */
	struct store_request fetch;
	int lease_fd;
	uint64_t start_ns, retry_ns;
	struct job job;
};

struct disk_cache {
	struct cache_folder *folder;
	struct cache_file *file;
	struct workers *workers;    /* its own, so that no hit waits behind a slow origin */
	struct workers *dispatcher; /* one thread, so that misses reach the origin in their order */
	struct workers *waiters;    /* one thread, where transfers wait for another's lease */
	_Atomic uint64_t hit_bytes;
};

static void dispatch(struct job *job);
static void end_fetch(struct job *job);

static uint8_t *address_of(const struct transfer *transfer, uint64_t page)
{
	assert(page >= transfer->span.first && page <= transfer->span.end);
	return transfer->request->buffer + (page - transfer->span.first) * CACHE_PAGE_BYTES;
}

static void finish(struct transfer *transfer)
{
	struct store_request *request = transfer->request;
	int status = transfer->fetch.status;

	if (status < 0)
		request->error = transfer->fetch.error;
	request->data = request->buffer + request->offset % CACHE_PAGE_BYTES;
	request->was_cached = transfer->fetch.was_cached;
	cleanup_descriptor(&transfer->lease_fd);
	free(transfer);
	store_finish(request, status);
}

static void fetch_done(struct store_request *fetch)
{
	struct transfer *transfer = CONTAINER_OF(fetch, struct transfer, fetch);

	/* Every kind of store puts a range that begins at a page at the start of its buffer. */
	assert(fetch->status < 0 || fetch->data == fetch->buffer);
	if (fetch->status == 0)
		workers_post(transfer->cache->workers, &transfer->job, end_fetch);
	else
		finish(transfer);
}

static void start_fetch(struct transfer *transfer, struct page_span pages)
{
	struct store *store = transfer->request->store;
	uint64_t offset = pages.first * CACHE_PAGE_BYTES;

	transfer->fetched = pages;
	transfer->fetch = (struct store_request){
		.offset = offset,
		.length = MIN(page_span_bytes(pages), store->size - offset),
		.flags = transfer->request->flags,
		.buffer = address_of(transfer, pages.first),
		.done = fetch_done,
	};
	store_start(store, &transfer->fetch, store->operations->submit);
}

/* Reads what lies around the fetched part. If the disk lets us down, the origin gives it all. */
static void read_held_pages(struct job *job)
{
	struct transfer *transfer = CONTAINER_OF(job, struct transfer, job);
	struct disk_cache *cache = transfer->cache;
	struct page_span before = {transfer->span.first, transfer->fetched.first};
	struct page_span after = {transfer->fetched.end, transfer->span.end};

	if (!cache_file_read(cache->file, before, address_of(transfer, before.first)) ||
	    !cache_file_read(cache->file, after, address_of(transfer, after.first))) {
		start_fetch(transfer, transfer->span);
		return;
	}
	cache->hit_bytes +=
		MIN(page_span_bytes(before) + page_span_bytes(after), transfer->request->length);
	finish(transfer);
}

static void end_fetch(struct job *job)
{
	struct transfer *transfer = CONTAINER_OF(job, struct transfer, job);

	transfer->request->disk_cache_status =
		cache_file_write(transfer->cache->file, transfer->fetched, transfer->fetch.buffer);
	read_held_pages(job);
}

static void wait_for_lease(struct job *job)
{
	struct transfer *transfer = CONTAINER_OF(job, struct transfer, job);
	struct timespec retry = clock_timespec(transfer->retry_ns);

	clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &retry, NULL);
	workers_post(transfer->cache->dispatcher, job, dispatch);
}

/* What the fill, a reader or another mount is fetching already is waited for, not fetched twice. */
static void dispatch(struct job *job)
{
	struct transfer *transfer = CONTAINER_OF(job, struct transfer, job);
	const struct store_request *request = transfer->request;
	struct disk_cache *cache = transfer->cache;
	struct page_span span = transfer->span, gaps = cache_file_gaps(cache->file, span);

	if (gaps.first < gaps.end) {
		transfer->lease_fd =
			cache_file_lease(cache->file, request->offset, request->length);
		transfer->retry_ns = clock_now_ns() + LEASE_POLL_NS;
		if (transfer->lease_fd == -EAGAIN &&
		    transfer->retry_ns < transfer->start_ns + LEASE_PATIENCE_NS) {
			workers_post(cache->waiters, job, wait_for_lease);
			return;
		}
		gaps = cache_file_gaps(cache->file, gaps);
	}
	if (gaps.first == gaps.end) {
		transfer->fetched = gaps;
		transfer->fetch.was_cached = true;
		workers_post(cache->workers, job, read_held_pages);
		return;
	}
	/* The one page that a neighbour brought is not worth a read of its own. */
	gaps.first -= gaps.first == span.first + 1;
	gaps.end += gaps.end + 1 == span.end;
	start_fetch(transfer, gaps);
}

void disk_cache_submit(struct store *store, struct store_request *request)
{
	struct transfer *transfer = malloc(sizeof(*transfer));

	if (!transfer) {
		store_finish_soon(request, error_no_memory(&request->error));
		return;
	}
	*transfer = (struct transfer){
		.cache = store->disk_cache,
		.request = request,
		.span = page_span_of(request->offset, request->length),
		.lease_fd = -1,
		.start_ns = clock_now_ns(),
	};
	if (request->flags & STORE_FRESH)
		start_fetch(transfer, transfer->span);
	else
		workers_post(transfer->cache->dispatcher, &transfer->job, dispatch);
}

bool disk_cache_holds(struct disk_cache *cache, uint64_t offset, uint64_t length)
{
	struct page_span gaps = cache_file_gaps(cache->file, page_span_of(offset, length));

	return gaps.first == gaps.end;
}

uint64_t disk_cache_limit(const struct disk_cache *cache)
{
	return cache_folder_limit(cache->folder);
}

int64_t disk_cache_open_scratch(struct disk_cache *cache, struct scratch_file **out)
{
	return cache_file_give_way(cache->file, out);
}

void disk_cache_count(struct disk_cache *cache, struct store_counters *counters)
{
	counters->disk_cache_bytes = cache->hit_bytes;
	counters->disk_cache_held_bytes = cache_file_held_bytes(cache->file);
}

static int open_files(struct disk_cache *cache, const struct store *store,
                      const uint64_t identity[2], struct error *error)
{
	int status = cache_folder_open(store->cache_dir, store->cache_bytes, &cache->folder, error);

	if (status < 0)
		return status;
	status = cache_file_open(cache->folder, identity, store->size, &cache->file);
	if (status == 0)
		status = workers_create(STORE_MAX_THREADS, &cache->workers);
	if (status == 0)
		status = workers_create(1, &cache->dispatcher);
	if (status == 0)
		status = workers_create(1, &cache->waiters);
	return status < 0 ? error_set(error, status, "cannot use %s", store->cache_dir) : 0;
}

/* A wrong cache_dir is for the user to mend. A disk that is full or failing only costs speed. */
int disk_cache_open(const struct store *store, const uint64_t identity[2], struct disk_cache **out,
                    struct error *error)
{
	struct disk_cache *cache = calloc(1, sizeof(*cache));
	struct error cause;
	int status = cache ? open_files(cache, store, identity, &cause) : error_no_memory(&cause);

	if (status == 0) {
		*out = cache;
		return 0;
	}
	disk_cache_close(cache);
	if (status == -EACCES || status == -EPERM || status == -ENOTDIR || status == -ELOOP)
		return error_say(error, status, "%s", cause.message);
	log_warning("going on without a disk cache: %s", cause.message);
	return 0;
}

void disk_cache_close(struct disk_cache *cache)
{
	if (!cache)
		return;
	workers_destroy(cache->waiters);
	workers_destroy(cache->dispatcher);
	workers_destroy(cache->workers);
	cache_file_close(cache->file);
	cache_folder_close(cache->folder);
	free(cache);
}
