#include "store/disk_cache/cache_fill.h"

#include "base/array.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

#define FETCH_PAGES (4 * MIB / CACHE_PAGE_BYTES)
#define LOCAL_IN_FLIGHT_BYTES (8 * MIB)
#define REMOTE_IN_FLIGHT_BYTES STORE_KEEP_BYTES
#define MAX_FETCHES 32

/* Misses this large are a stream, which fills the cache by itself and must keep a disk's arm. */
#define STREAM_BYTES MIB
/* At first the fill gives way to small misses too, since those are a job's first batch. */
#define FIRST_BATCH_NS (1500 * NS_PER_MS)
#define PAUSE_NS (250 * NS_PER_MS)

struct cache_fill {
	struct cache_file *file;
	struct cache_fill_host host;
	uint64_t max_in_flight_bytes;
	pthread_t thread;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool stopping;
	ARRAY(struct page_span) wanted;
	size_t next; /* the spans before this one are done with */
	uint64_t wanted_bytes, in_flight_bytes;
	unsigned in_flight, streaming_misses;
	uint64_t first_batch_end_ns, pause_end_ns;
	int status; /* of the first failure since something was last wanted */
};

static void forget_wanted(struct cache_fill *fill)
{
	fill->wanted.count = fill->next = fill->wanted_bytes = 0;
}

/* Deals with the start of what is wanted. Drops the lock meanwhile. */
static void fill_step(struct cache_fill *fill)
{
	struct page_span *first = &fill->wanted.items[fill->next];
	struct page_span span = {first->first, MIN(first->end, first->first + FETCH_PAGES)};

	pthread_mutex_unlock(&fill->lock);
	bool is_our_turn = cache_file_claim_filling(fill->file);
	struct page_span gap = is_our_turn ? fill->host.find_gap(fill->host.context, span) : span;

	pthread_mutex_lock(&fill->lock);
	if (!is_our_turn)
		fill->pause_end_ns = clock_now_ns() + PAUSE_NS;
	first = &fill->wanted.items[fill->next];
	if (!is_our_turn || fill->wanted_bytes == 0 || first->first != span.first ||
	    first->end < gap.end)
		return;

	first->first = gap.end;
	fill->next += first->first == first->end;
	fill->wanted_bytes -= (gap.end - span.first) * CACHE_PAGE_BYTES;
	if (fill->wanted_bytes == 0)
		forget_wanted(fill);
	if (gap.first == gap.end)
		return;
	fill->in_flight++;
	fill->in_flight_bytes += page_span_bytes(gap);
	pthread_mutex_unlock(&fill->lock);
	fill->host.fetch(fill->host.context, gap);
	pthread_mutex_lock(&fill->lock);
}

static bool may_fetch(const struct cache_fill *fill)
{
	return !fill->stopping && fill->wanted_bytes > 0 && fill->streaming_misses == 0 &&
	       fill->in_flight < MAX_FETCHES &&
	       fill->in_flight_bytes + FETCH_PAGES * CACHE_PAGE_BYTES <= fill->max_in_flight_bytes;
}

static void *fill_run(void *argument)
{
	struct cache_fill *fill = argument;

	pthread_mutex_lock(&fill->lock);
	while (!fill->stopping || fill->in_flight > 0) {
		if (!may_fetch(fill)) {
			if (fill->in_flight == 0)
				cache_file_yield_filling(fill->file);
			pthread_cond_wait(&fill->changed, &fill->lock);
		} else if (clock_now_ns() < fill->pause_end_ns) {
			clock_wait_until(&fill->changed, &fill->lock, fill->pause_end_ns);
		} else {
			fill_step(fill);
		}
	}
	pthread_mutex_unlock(&fill->lock);
	return NULL;
}

int cache_fill_create(struct cache_file *file, bool is_remote, const struct cache_fill_host *host,
                      struct cache_fill **out)
{
	AUTO_FREE struct cache_fill *fill = malloc(sizeof(*fill));

	if (!fill)
		return -ENOMEM;
	*fill = (struct cache_fill){
		.file = file,
		.host = *host,
		.max_in_flight_bytes = is_remote ? REMOTE_IN_FLIGHT_BYTES : LOCAL_IN_FLIGHT_BYTES,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
	};
	int status = thread_start(&fill->thread, "disk cache", fill_run, fill);

	if (status == 0)
		*out = TAKE(fill);
	return status;
}

void cache_fill_destroy(struct cache_fill *fill)
{
	if (!fill)
		return;
	pthread_mutex_lock(&fill->lock);
	fill->stopping = true;
	pthread_cond_signal(&fill->changed);
	pthread_mutex_unlock(&fill->lock);
	pthread_join(fill->thread, NULL);
	free(fill->wanted.items);
	free(fill);
}

void cache_fill_want(struct cache_fill *fill, struct page_span span)
{
	if (span.first == span.end)
		return;
	pthread_mutex_lock(&fill->lock);
	struct page_span *last =
		fill->wanted_bytes > 0 ? &fill->wanted.items[fill->wanted.count - 1] : NULL;

	fill->status = 0;
	if (last && span.first <= last->end && last->first <= span.end) {
		fill->wanted_bytes -= page_span_bytes(*last);
		*last = (struct page_span){MIN(last->first, span.first), MAX(last->end, span.end)};
		fill->wanted_bytes += page_span_bytes(*last);
	} else if (array_push(&fill->wanted, span) == 0) {
		fill->wanted_bytes += page_span_bytes(span);
	} else {
		fill->status = -ENOMEM;
	}
	if (fill->first_batch_end_ns == 0) {
		fill->first_batch_end_ns = clock_now_ns() + FIRST_BATCH_NS;
		fill->pause_end_ns = clock_now_ns() + PAUSE_NS;
	}
	pthread_cond_signal(&fill->changed);
	pthread_mutex_unlock(&fill->lock);
}

void cache_fill_count(struct cache_fill *fill, struct store_counters *counters)
{
	pthread_mutex_lock(&fill->lock);
	counters->disk_cache_pending_bytes = fill->wanted_bytes + fill->in_flight_bytes;
	counters->disk_cache_status = fill->status;
	pthread_mutex_unlock(&fill->lock);
}

void cache_fill_fetched(struct cache_fill *fill, struct page_span gap, int status,
                        const char *cause)
{
	pthread_mutex_lock(&fill->lock);
	bool gives_up = status < 0 && fill->status == 0;

	if (gives_up) {
		fill->status = status;
		forget_wanted(fill);
	}
	fill->in_flight--;
	fill->in_flight_bytes -= page_span_bytes(gap);
	pthread_cond_signal(&fill->changed);
	pthread_mutex_unlock(&fill->lock);
	if (gives_up && cause && status != -ECANCELED)
		log_warning("the disk cache stops filling: %s", cause);
}

bool cache_fill_give_way(struct cache_fill *fill, size_t miss_bytes)
{
	pthread_mutex_lock(&fill->lock);
	bool gives_way = miss_bytes >= STREAM_BYTES || clock_now_ns() < fill->first_batch_end_ns;

	fill->streaming_misses += gives_way;
	pthread_mutex_unlock(&fill->lock);
	return gives_way;
}

void cache_fill_go_on(struct cache_fill *fill)
{
	pthread_mutex_lock(&fill->lock);
	fill->pause_end_ns = clock_now_ns() + PAUSE_NS;
	if (--fill->streaming_misses == 0 && fill->wanted_bytes > 0)
		pthread_cond_signal(&fill->changed);
	pthread_mutex_unlock(&fill->lock);
}
