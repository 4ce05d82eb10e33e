/*
 * The cache of an index's pages. Each page has a slot, which is in one of these states:
 *
 *   absent    state is 0, and there is no payload
 *   LOADING   one thread has reserved it, with its neighbours, and reads them without the lock
 *   RESIDENT  it has a checked payload and is in the eviction queue. It stays LOADING as well until
 *             its whole run is in, and only such a page can be USED or pinned
 *   DAMAGED   it failed its checksum twice, and is never read again
 *
 * A reader pins a resident page without the lock; every other change needs it. Only a page that is
 * RESIDENT and nothing else is evicted, so a payload stays while it is pinned. resident_count is
 * the length of the queue, and exceeds the limit only by pages that could not be evicted.
 * A thread that waits for a page shares the outcome of the load that it waits for.
 */
#include "image/pages.h"

#include <assert.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/list.h"
#include "base/log.h"
#include "base/thread.h"
#include "image/read_buffer.h"

#define PAGES_IN(bytes) ((bytes) / INDEX_PAGE_BYTES)
#define DEFAULT_LIMIT_PAGES PAGES_IN(16 * MIB)
#define MIN_LIMIT_PAGES 8
#define MAX_REQUEST_PAGES PAGES_IN(8 * MIB)
/* An index this small costs about as much as three seeks, so it comes in one request. */
#define SMALL_INDEX_PAGES PAGES_IN(4 * MIB)
#define READAHEAD_GROWTH 4

enum {
	RESIDENT = 1 << 0,
	LOADING = 1 << 1,
	DAMAGED = 1 << 2,
	USED = 1 << 3, /* since eviction last came by */
	PIN = 1 << 4,  /* added for each thread that is copying from the page */
};

struct slot {
	atomic_uint state;
	uint32_t next; /* in the eviction queue */
	uint8_t *payload;
};

struct pages {
	struct store *store;
	uint64_t offset;
	uint64_t identity;
	uint32_t count;
	struct slot *slots;
	atomic_int logged_status; /* of the store's present failure */

	pthread_mutex_t lock;
	pthread_cond_t loaded;
	struct list waiters;
	uint32_t limit;
	uint32_t resident_count;
	uint32_t head, tail; /* of the eviction queue, which gives a used page a second chance */
};

struct waiter {
	struct list link;
	uint32_t number;
	int status; /* the store's, if it was out of reach for this page */
};

struct run {
	uint32_t first;
	uint32_t end;
};

struct pages *pages_new(struct store *store, const struct footer *footer)
{
	AUTO_FREE struct pages *pages = malloc(sizeof(*pages));

	if (!pages)
		return NULL;
	*pages = (struct pages){
		.store = store,
		.offset = footer->pages_offset,
		.identity = footer->summary.identity[0],
		.count = footer->page_count,
		.slots = calloc(footer->page_count, sizeof(struct slot)),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.loaded = PTHREAD_COND_INITIALIZER,
		.limit = DEFAULT_LIMIT_PAGES,
	};
	list_init(&pages->waiters);
	return pages->slots ? TAKE(pages) : NULL;
}

static void check_invariants(UNUSED const struct pages *pages)
{
#ifdef STRIDEFS_DEBUG
	uint32_t resident_count = 0;

	for (const struct slot *slot = pages->slots; slot < pages->slots + pages->count; slot++) {
		unsigned state = slot->state;

		assert(state & RESIDENT ? slot->payload && !(state & DAMAGED)
		                        : !slot->payload && (state == 0 || state == LOADING ||
		                                             state == DAMAGED));
		resident_count += state & RESIDENT;
	}
	assert(resident_count == pages->resident_count);
	for (uint32_t number = pages->head; resident_count > 0;
	     number = pages->slots[number].next) {
		assert(pages->slots[number].state & RESIDENT);
		resident_count--;
		assert((resident_count == 0) == (number == pages->tail));
	}
#endif
}

static void enqueue(struct pages *pages, uint32_t number)
{
	if (pages->resident_count++ == 0)
		pages->head = number;
	else
		pages->slots[pages->tail].next = number;
	pages->tail = number;
}

static uint32_t dequeue(struct pages *pages)
{
	uint32_t number = pages->head;

	assert(pages->resident_count > 0);
	pages->head = pages->slots[number].next;
	pages->resident_count--;
	return number;
}

void pages_free(struct pages *pages)
{
	if (!pages)
		return;
	while (pages->resident_count > 0)
		free(pages->slots[dequeue(pages)].payload);
	free(pages->slots);
	free(pages);
}

static bool try_pin(struct slot *slot)
{
	unsigned state = atomic_load_explicit(&slot->state, memory_order_relaxed);

	while (state & RESIDENT)
		if (atomic_compare_exchange_weak(&slot->state, &state, (state + PIN) | USED))
			return true;
	return false;
}

/* Yields the memory of a page that was not used lately, or NULL if all are being read. */
static uint8_t *evict(struct pages *pages)
{
	for (uint64_t tries = 2 * (uint64_t)pages->resident_count; tries > 0; tries--) {
		uint32_t number = dequeue(pages);
		struct slot *slot = &pages->slots[number];
		unsigned idle = RESIDENT;

		if (atomic_compare_exchange_strong(&slot->state, &idle, 0))
			return TAKE(slot->payload);
		slot->state &= ~USED;
		enqueue(pages, number);
	}
	return NULL;
}

/* Evicts down to @kept pages. Yields the memory of the last to go, if any did. */
static uint8_t *make_room(struct pages *pages, uint32_t kept)
{
	uint8_t *spare = NULL;
	uint8_t *payload;

	while (pages->resident_count > kept && (payload = evict(pages))) {
		free(spare);
		spare = payload;
	}
	return spare;
}

static bool is_absent(const struct pages *pages, uint32_t number)
{
	return pages->slots[number].state == 0;
}

/* Reserves the absent pages from @first on, at most @most, for this thread to load. */
static struct run reserve(struct pages *pages, uint32_t first, uint32_t most)
{
	struct run run = {first, first};

	while (run.end < pages->count && run.end - first < most && is_absent(pages, run.end))
		pages->slots[run.end++].state = LOADING;
	return run;
}

/*
 * Resident pages right behind a miss are the trail of a scan, and the longer it is, the further we
 * read ahead. That tells any number of scans from lookups with no state of its own.
 */
static struct run reserve_around(struct pages *pages, uint32_t wanted)
{
	if (pages->count <= MIN(SMALL_INDEX_PAGES, pages->limit)) {
		while (wanted > 0 && is_absent(pages, wanted - 1))
			wanted--;
		return reserve(pages, wanted, pages->count);
	}

	/* A walk scans up to four sections at once, and each needs room for its trail. */
	uint32_t most = MIN(pages->limit / 8, MAX_REQUEST_PAGES);
	uint32_t trail = 0;

	while (trail < MIN(wanted, most) && (pages->slots[wanted - trail - 1].state & RESIDENT))
		trail++;
	return reserve(pages, wanted, CLAMP(trail * READAHEAD_GROWTH, 1, most));
}

static int install(struct pages *pages, uint32_t number, const struct disk_page *page)
{
	if (le64_get(page->checksum) != footer_page_checksum(page, pages->identity, number))
		return -EBADMSG;

	pthread_mutex_lock(&pages->lock);
	assert(pages->slots[number].state == LOADING);

	uint8_t *payload = make_room(pages, pages->limit - 1);

	if (!payload)
		payload = malloc(INDEX_PAYLOAD_BYTES);
	if (payload) {
		pages->slots[number].payload = memcpy(payload, page->payload, INDEX_PAYLOAD_BYTES);
		pages->slots[number].state |= RESIDENT;
		enqueue(pages, number);
	}
	pthread_mutex_unlock(&pages->lock);
	return payload ? 0 : -ENOMEM;
}

/* Tells how the run's page @wanted fared. A bad neighbour is left for whoever needs it. */
static int fetch_run(struct pages *pages, struct run run, uint32_t wanted, unsigned flags,
                     struct error *error)
{
	AUTO_READ_BUFFER struct read_buffer buffer = {0};
	int status = read_buffer_fill(&buffer, pages->store,
	                              pages->offset + (uint64_t)run.first * INDEX_PAGE_BYTES,
	                              (size_t)(run.end - run.first) * INDEX_PAGE_BYTES, flags);
	const struct disk_page *fetched = (const void *)buffer.request.data;

	if (status < 0)
		return error_say(error, status, "%s", buffer.request.error.message);
	for (uint32_t number = run.first; number < run.end; number++) {
		int installed = install(pages, number, &fetched[number - run.first]);

		if (number == wanted)
			status = installed;
	}
	return status == -ENOMEM ? error_no_memory(error) : status;
}

/* Is called with the lock and returns with it, but drops it for the reading. */
static int load(struct pages *pages, struct run run, uint32_t wanted)
{
	struct error error;

	pthread_mutex_unlock(&pages->lock);
	int status = fetch_run(pages, run, wanted, 0, &error);

	/* A cache may hold a bad copy, or the disk's bad sector may lie under a neighbour. */
	if (status == -EBADMSG || (status == -EIO && run.end - run.first > 1))
		status = fetch_run(pages, (struct run){wanted, wanted + 1}, wanted, STORE_FRESH,
		                   &error);
	if (status == -EBADMSG)
		log_error("%s: the index is damaged: page %u of %u fails its checksum",
		          store_name(pages->store), wanted + 1, pages->count);
	else if (atomic_exchange(&pages->logged_status, status) != status && status < 0 &&
	         status != -ECANCELED)
		log_error("cannot read the index: %s", error.message);

	pthread_mutex_lock(&pages->lock);
	for (uint32_t number = run.first; number < run.end; number++)
		pages->slots[number].state &= ~LOADING;
	if (status == -EBADMSG)
		pages->slots[wanted].state = DAMAGED;
	LIST_FOR_EACH(link, &pages->waiters) {
		struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);

		/* Damage concerns one page. An outage would cost each waiter the patience anew. */
		if (status != -EBADMSG && status != -EIO && waiter->number >= run.first &&
		    waiter->number < run.end)
			waiter->status = status;
	}
	check_invariants(pages);
	pthread_cond_broadcast(&pages->loaded);
	return status == -EBADMSG ? -EIO : status;
}

static int load_and_pin(struct pages *pages, uint32_t number)
{
	struct slot *slot = &pages->slots[number];
	struct waiter waiter = {.number = number};

	thread_may_wait();
	pthread_mutex_lock(&pages->lock);
	list_append(&pages->waiters, &waiter.link);
	while (waiter.status == 0 && !try_pin(slot)) {
		if (slot->state & DAMAGED)
			waiter.status = -EIO;
		else if (slot->state & LOADING)
			pthread_cond_wait(&pages->loaded, &pages->lock);
		else
			waiter.status = load(pages, reserve_around(pages, number), number);
	}
	list_remove(&waiter.link);
	pthread_mutex_unlock(&pages->lock);
	return waiter.status;
}

int pages_read(struct pages *pages, uint64_t offset, size_t length, void *data)
{
	for (size_t done = 0; done < length;) {
		uint32_t number = (offset + done) / INDEX_PAYLOAD_BYTES;
		size_t within = (offset + done) % INDEX_PAYLOAD_BYTES;
		size_t part = MIN(length - done, INDEX_PAYLOAD_BYTES - within);
		struct slot *slot = &pages->slots[number];

		assert(number < pages->count);

		int status = try_pin(slot) ? 0 : load_and_pin(pages, number);

		if (status < 0)
			return status;
		memcpy((uint8_t *)data + done, slot->payload + within, part);
		atomic_fetch_sub_explicit(&slot->state, PIN, memory_order_release);
		done += part;
	}
	return 0;
}

int pages_preload(struct pages *pages)
{
	int status = 0;

	pthread_mutex_lock(&pages->lock);
	for (uint32_t number = 0; number < pages->count && pages->resident_count < pages->limit;
	     number++) {
		uint32_t most = MIN(pages->limit - pages->resident_count, MAX_REQUEST_PAGES);

		if (!is_absent(pages, number) ||
		    load(pages, reserve(pages, number, most), number) == 0)
			continue;
		status = -EIO;
		if (!(pages->slots[number].state & DAMAGED))
			break;
	}
	pthread_mutex_unlock(&pages->lock);
	return status;
}

static uint64_t table_bytes(const struct pages *pages)
{
	return (uint64_t)pages->count * sizeof(struct slot);
}

void pages_set_limit(struct pages *pages, uint64_t limit_bytes)
{
	uint64_t limit = PAGES_IN(limit_bytes - MIN(limit_bytes, table_bytes(pages)));

	pthread_mutex_lock(&pages->lock);
	pages->limit = CLAMP(limit, MIN_LIMIT_PAGES, UINT32_MAX);
	uint8_t *spare = make_room(pages, pages->limit);

	check_invariants(pages);
	pthread_mutex_unlock(&pages->lock);
	if (spare) {
		free(spare);
		malloc_trim(0);
	}
}

uint64_t pages_memory_bytes(struct pages *pages)
{
	pthread_mutex_lock(&pages->lock);
	uint64_t resident = pages->resident_count;

	pthread_mutex_unlock(&pages->lock);
	return resident * INDEX_PAGE_BYTES + table_bytes(pages);
}
