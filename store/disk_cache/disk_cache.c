/*
 * A store that keeps what another one, its origin, fetches. Nothing of an image in use is ever
 * evicted: under a shuffle or a cycle, keeping what came first beats any replacement. It fetches
 * nothing of its own accord: the scheduler's fill does that.
 *
 * A request grows to whole pages, for which its buffer has room, so nothing is copied.
 */
#include <assert.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "store/backend.h"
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
	struct store store;
	struct store *origin;
	char *path;
	uint64_t limit_bytes;
	struct cache_folder *folder;
	struct cache_file *file;
	struct workers *dispatcher; /* one thread, so that misses reach the origin in their order */
	struct workers *waiters;    /* one thread, where transfers wait for another's lease */
	_Atomic uint64_t hit_bytes;
};

static void dispatch(struct job *job);
static void end_fetch(struct job *job);

static struct disk_cache *cache_of(struct store *store)
{
	return CONTAINER_OF(store, struct disk_cache, store);
}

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
	if (fetch->status == 0 && transfer->cache->store.has_disk_cache)
		workers_post(transfer->cache->store.workers, &transfer->job, end_fetch);
	else
		finish(transfer);
}

static void start_fetch(struct transfer *transfer, struct page_span pages)
{
	uint64_t offset = pages.first * CACHE_PAGE_BYTES;

	transfer->fetched = pages;
	transfer->fetch = (struct store_request){
		.offset = offset,
		.length = MIN(page_span_bytes(pages), transfer->cache->store.size - offset),
		.flags = transfer->request->flags,
		.buffer = address_of(transfer, pages.first),
		.done = fetch_done,
	};
	store_submit(transfer->cache->origin, &transfer->fetch);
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
		workers_post(cache->store.workers, job, read_held_pages);
		return;
	}
	/* The one page that a neighbour brought is not worth a read of its own. */
	gaps.first -= gaps.first == span.first + 1;
	gaps.end += gaps.end + 1 == span.end;
	start_fetch(transfer, gaps);
}

static void cache_submit(struct store *store, struct store_request *request)
{
	struct transfer *transfer = malloc(sizeof(*transfer));

	if (!transfer) {
		store_finish_soon(request, error_no_memory(&request->error));
		return;
	}
	*transfer = (struct transfer){
		.cache = cache_of(store),
		.request = request,
		.span = page_span_of(request->offset, request->length),
		.lease_fd = -1,
		.start_ns = clock_now_ns(),
	};
	if (!store->has_disk_cache || request->flags & STORE_FRESH)
		start_fetch(transfer, transfer->span);
	else
		workers_post(transfer->cache->dispatcher, &transfer->job, dispatch);
}

bool store_disk_cache_holds(struct store *store, uint64_t offset, uint64_t length)
{
	assert(store->has_disk_cache);

	struct page_span gaps =
		cache_file_gaps(cache_of(store)->file, page_span_of(offset, length));

	return gaps.first == gaps.end;
}

static int open_files(struct disk_cache *cache, const uint64_t identity[2], struct error *error)
{
	int status = cache_folder_open(cache->path, cache->limit_bytes, &cache->folder, error);

	if (status < 0)
		return status;
	status = cache_file_open(cache->folder, identity, cache->store.size, &cache->file);
	if (status == 0)
		status = workers_create(1, &cache->dispatcher);
	if (status == 0)
		status = workers_create(1, &cache->waiters);
	cache->store.has_disk_cache = status == 0;
	return status < 0 ? error_set(error, status, "cannot use %s", cache->path) : 0;
}

/* A wrong cache_dir is for the user to mend. A disk that is full or failing only costs speed. */
static int cache_attach(struct store *store, const uint64_t identity[2], struct error *error)
{
	struct error cause;
	int status = open_files(cache_of(store), identity, &cause);

	if (status == -EACCES || status == -EPERM || status == -ENOTDIR || status == -ELOOP)
		return error_say(error, status, "%s", cause.message);
	if (status < 0)
		log_warning("going on without a disk cache: %s", cause.message);
	return 0;
}

static void cache_count(struct store *store, struct store_counters *counters)
{
	struct disk_cache *cache = cache_of(store);

	store_count(cache->origin, counters);
	if (!store->has_disk_cache)
		return;
	counters->disk_cache_bytes = cache->hit_bytes;
	counters->disk_cache_held_bytes = cache_file_held_bytes(cache->file);
}

static void cache_cancel(struct store *store)
{
	store_cancel(cache_of(store)->origin);
}

static void cache_close(struct store *store)
{
	struct disk_cache *cache = cache_of(store);

	workers_destroy(cache->waiters);
	workers_destroy(cache->dispatcher);
	store_close(cache->origin);
	cache_file_close(cache->file);
	cache_folder_close(cache->folder);
	free(cache->path);
}

int disk_cache_open(struct store *origin, const struct store_options *options, struct store **out,
                    struct error *error)
{
	static const struct store_operations operations = {
		.submit = cache_submit,
		.close = cache_close,
		.cancel = cache_cancel,
		.count = cache_count,
		.attach = cache_attach,
	};
	struct disk_cache *cache = calloc(1, sizeof(*cache));

	if (!cache) {
		store_close(origin);
		return error_no_memory(error);
	}
	AUTO(store) store = &cache->store;

	cache->origin = origin;
	cache->limit_bytes = options->cache_bytes;
	cache->path = strdup(options->cache_dir);
	store->engine = origin->engine;
	store->is_remote = origin->is_remote;
	store->size = origin->size;

	int status = store_init(store, &operations, origin->name, error);

	if (status == 0 && !cache->path)
		status = error_no_memory(error);
	if (status == 0)
		*out = TAKE(store);
	return status;
}
