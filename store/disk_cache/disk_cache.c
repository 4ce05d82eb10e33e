/*
 * A store that keeps what another one, its origin, fetches. Nothing of an image in use is ever
 * evicted: under a shuffle or a cycle, keeping what came first beats any replacement.
 *
 * A request grows to whole pages, for which its buffer has room, so nothing is copied.
 */
#include <string.h>

#include "base/log.h"
#include "store/backend.h"
#include "store/disk_cache/cache_fill.h"

/* The work on one request, or on one piece of the fill. */
struct errand {
	struct disk_cache *cache;
	struct store_request *request; /* NULL for the fill */
	uint8_t *pages;
	struct page_span span;
	struct page_span fetched; /* the part of it that comes from the origin */
	bool passes_through, holds_back_fill;
	struct store_request fetch;
	struct job job;
	struct list link;    /* in the cache's fetches, or among a fill's waiters */
	struct list waiters; /* for this piece of the fill */
};

struct disk_cache {
	struct store store;
	struct store *origin;
	char *path;
	uint64_t limit_bytes;
	struct cache_folder *folder;
	struct cache_file *file;
	struct cache_fill *fill;    /* NULL: requests pass through */
	struct workers *dispatcher; /* one thread, so that misses reach the origin in their order */
	_Atomic uint64_t hit_bytes;

	pthread_mutex_t lock;
	struct list fetches; /* from their start until their pages are in the file */
};

static void dispatch(struct job *job);
static void end_fetch(struct job *job);

static struct disk_cache *cache_of(struct store *store)
{
	return CONTAINER_OF(store, struct disk_cache, store);
}

static bool overlap(struct page_span a, struct page_span b)
{
	return a.first < b.end && b.first < a.end;
}

static uint8_t *address_of(const struct errand *errand, uint64_t page)
{
	return errand->pages + (page - errand->span.first) * CACHE_PAGE_BYTES;
}

static void finish_errand(struct errand *errand, const struct store_request *outcome)
{
	struct store_request *request = errand->request;
	int status = outcome->status;

	if (status < 0)
		request->error = outcome->error;
	request->data = errand->pages + request->offset % CACHE_PAGE_BYTES;
	request->was_cached = outcome->was_cached;
	free(errand);
	store_finish(request, status);
}

static void fetch_done(struct store_request *fetch)
{
	struct errand *errand = CONTAINER_OF(fetch, struct errand, fetch);

	if (!errand->passes_through)
		workers_post(errand->cache->store.workers, &errand->job, end_fetch);
	else
		finish_errand(errand, fetch);
}

/* Every kind of store puts a range that begins at a page at the start of its buffer. */
static void start_fetch(struct errand *errand, struct page_span pages)
{
	struct disk_cache *cache = errand->cache;
	uint64_t offset = pages.first * CACHE_PAGE_BYTES;

	errand->fetched = pages;
	errand->fetch = (struct store_request){
		.offset = offset,
		.length = MIN(page_span_bytes(pages), cache->store.size - offset),
		.flags = errand->request ? errand->request->flags : 0,
		.buffer = address_of(errand, pages.first),
		.done = fetch_done,
	};
	if (!errand->passes_through) {
		errand->holds_back_fill =
			errand->request && cache_fill_give_way(cache->fill, errand->fetch.length);
		pthread_mutex_lock(&cache->lock);
		list_append(&cache->fetches, &errand->link);
		pthread_mutex_unlock(&cache->lock);
	}
	store_submit(cache->origin, &errand->fetch);
}

/* Reads what lies around the fetched part. If the disk lets us down, the origin gives it all. */
static void read_held_pages(struct job *job)
{
	struct errand *errand = CONTAINER_OF(job, struct errand, job);
	struct disk_cache *cache = errand->cache;
	struct page_span before = {errand->span.first, errand->fetched.first};
	struct page_span after = {errand->fetched.end, errand->span.end};

	if (!cache_file_read(cache->file, before, errand->pages) ||
	    !cache_file_read(cache->file, after, address_of(errand, after.first))) {
		start_fetch(errand, errand->span);
		return;
	}
	cache->hit_bytes +=
		MIN(page_span_bytes(before) + page_span_bytes(after), errand->request->length);
	finish_errand(errand, &errand->fetch);
}

static void end_fill(struct errand *fill, int status)
{
	struct disk_cache *cache = fill->cache;

	LIST_FOR_EACH(link, &fill->waiters) {
		struct errand *waiter = CONTAINER_OF(link, struct errand, link);

		/* Starting again after a timeout would double the reader's patience. */
		if (fill->fetch.status == -ETIMEDOUT)
			finish_errand(waiter, &fill->fetch);
		else
			workers_post(cache->dispatcher, &waiter->job, dispatch);
	}
	cache_fill_fetched(cache->fill, fill->span, status,
	                   fill->fetch.status < 0 ? fill->fetch.error.message : NULL);
	free(fill->pages);
	free(fill);
}

static void end_fetch(struct job *job)
{
	struct errand *errand = CONTAINER_OF(job, struct errand, job);
	struct disk_cache *cache = errand->cache;
	int status = errand->fetch.status;

	if (status == 0)
		status = cache_file_write(cache->file, errand->fetched, errand->fetch.buffer);
	pthread_mutex_lock(&cache->lock);
	list_remove(&errand->link);
	pthread_mutex_unlock(&cache->lock);
	if (errand->holds_back_fill)
		cache_fill_go_on(cache->fill);

	if (!errand->request)
		end_fill(errand, status);
	else if (errand->fetch.status < 0)
		finish_errand(errand, &errand->fetch);
	else
		read_held_pages(job);
}

static bool wait_for_fill(struct disk_cache *cache, struct errand *errand)
{
	bool waits = false;

	pthread_mutex_lock(&cache->lock);
	LIST_FOR_EACH(link, &cache->fetches) {
		struct errand *fill = CONTAINER_OF(link, struct errand, link);

		waits = !fill->request && overlap(fill->span, errand->span);
		if (waits) {
			list_append(&fill->waiters, &errand->link);
			break;
		}
	}
	pthread_mutex_unlock(&cache->lock);
	return waits;
}

static void dispatch(struct job *job)
{
	struct errand *errand = CONTAINER_OF(job, struct errand, job);
	struct disk_cache *cache = errand->cache;
	struct page_span span = errand->span;

	if (errand->request->flags & STORE_FRESH) {
		start_fetch(errand, span);
		return;
	}
	if (wait_for_fill(cache, errand))
		return;
	struct page_span gaps = cache_file_all_gaps(cache->file, span);

	if (gaps.first == gaps.end) {
		errand->fetched = gaps;
		errand->fetch.was_cached = true;
		workers_post(cache->store.workers, job, read_held_pages);
		return;
	}
	/* The one page that a neighbour brought is not worth a read of its own. */
	gaps.first -= gaps.first == span.first + 1;
	gaps.end += gaps.end + 1 == span.end;
	start_fetch(errand, gaps);
}

static void cache_submit(struct store *store, struct store_request *request)
{
	struct disk_cache *cache = cache_of(store);
	struct errand *errand = calloc(1, sizeof(*errand));

	if (!errand) {
		store_finish_soon(request, error_no_memory(&request->error));
		return;
	}
	errand->cache = cache;
	errand->request = request;
	errand->pages = request->buffer;
	errand->span = page_span_of(request->offset, request->length);
	errand->passes_through = !cache->fill;
	if (errand->passes_through)
		start_fetch(errand, errand->span);
	else
		workers_post(cache->dispatcher, &errand->job, dispatch);
}

/* Fetches are looked at first: one leaves their list only after its pages are in the file. */
static struct page_span find_gap(void *context, struct page_span span)
{
	struct disk_cache *cache = context;

	pthread_mutex_lock(&cache->lock);
	LIST_FOR_EACH(link, &cache->fetches) {
		struct page_span busy = CONTAINER_OF(link, struct errand, link)->fetched;

		if (overlap(busy, span) && busy.first > span.first)
			span.end = busy.first;
		else if (overlap(busy, span))
			span.first = span.end = MIN(busy.end, span.end);
	}
	pthread_mutex_unlock(&cache->lock);
	return cache_file_first_gap(cache->file, span);
}

static void fetch_gap(void *context, struct page_span gap)
{
	struct disk_cache *cache = context;
	AUTO_FREE uint8_t *pages = store_allocate_buffer(page_span_bytes(gap));
	struct errand *errand = pages ? calloc(1, sizeof(*errand)) : NULL;

	if (!errand) {
		cache_fill_fetched(cache->fill, gap, -ENOMEM, "out of memory");
		return;
	}
	errand->cache = cache;
	errand->pages = TAKE(pages);
	errand->span = gap;
	list_init(&errand->waiters);
	start_fetch(errand, gap);
}

static void cache_keep(struct store *store, uint64_t offset, uint64_t length)
{
	if (cache_of(store)->fill && !store->cancelled && length > 0)
		cache_fill_want(cache_of(store)->fill, page_span_of(offset, length));
}

static int open_files(struct disk_cache *cache, const uint64_t identity[2], struct error *error)
{
	struct cache_fill_host host = {find_gap, fetch_gap, cache};
	int status = cache_folder_open(cache->path, cache->limit_bytes, &cache->folder, error);

	if (status < 0)
		return status;
	status = cache_file_open(cache->folder, identity, cache->store.size, &cache->file);
	if (status == 0)
		status = workers_create(1, &cache->dispatcher);
	if (status == 0)
		status =
			cache_fill_create(cache->file, cache->store.is_remote, &host, &cache->fill);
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
	if (!cache->fill)
		return;
	counters->disk_cache_bytes = cache->hit_bytes;
	cache_fill_count(cache->fill, counters);
	counters->disk_cache_held_bytes = cache_file_held_bytes(cache->file);
}

static void cache_cancel(struct store *store)
{
	store_cancel(cache_of(store)->origin);
}

static void cache_close(struct store *store)
{
	struct disk_cache *cache = cache_of(store);

	store_cancel(cache->origin);
	cache_fill_destroy(cache->fill);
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
		.keep = cache_keep,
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
	pthread_mutex_init(&cache->lock, NULL);
	list_init(&cache->fetches);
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
