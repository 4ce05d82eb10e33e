/* The thread that runs the planner, beside the readers and never in their way. */
#include <signal.h>

#include "base/clock.h"
#include "cache/predict/trace.h"
#include "cache/private.h"

#define REVIEW_NS (100 * NS_PER_MS)
#define ACCESS_BATCH 128
/* If the planner is stuck on the index for this many accesses, later ones go unseen. */
#define MAX_PENDING_ACCESSES 32768

void planning_request(struct cache *cache)
{
	if (!cache->planning_is_due)
		pthread_cond_signal(&cache->planning_wanted);
	cache->planning_is_due = true;
}

void planning_note(struct cache *cache, const struct access *access)
{
	if (cache->accesses.count < MAX_PENDING_ACCESSES)
		array_push(&cache->accesses, *access);
	if (planner_wants_at_once(access, cache->budget.data_fit) ||
	    cache->accesses.count >= ACCESS_BATCH)
		planning_request(cache);
}

static bool exchange(struct cache *cache)
{
	pthread_mutex_lock(&cache->lock);
	bool more = planner_exchange(cache->planner, &cache->scheduler, &cache->handoff);

	cache->warm = planner_warm_progress(cache->planner);
	transfers_start(cache);
	if (cache->handoff.next_offer < cache->handoff.offers.count)
		pthread_cond_broadcast(&cache->fetch_ended);
	more &= !cache->closing;
	pthread_mutex_unlock(&cache->lock);
	return more;
}

static void observe(struct cache *cache)
{
	pthread_mutex_lock(&cache->lock);
	access_array batch = cache->accesses;

	cache->accesses = cache->observed;
	pthread_mutex_unlock(&cache->lock);

	for (size_t i = 0; cache->trace && i < batch.count; i++)
		trace_write(cache->trace, &batch.items[i]);
	planner_observe(cache->planner, batch.items, batch.count);
	batch.count = 0;
	cache->observed = batch;
}

void planning_catch_up(struct cache *cache)
{
	/* The rounds are bounded so that a fast stream cannot keep the accesses from being seen. */
	const int most_rounds = 16;

	observe(cache);
	for (int round = 0; exchange(cache); round++) {
		planner_prepare(cache->planner);
		if (round == most_rounds) {
			pthread_mutex_lock(&cache->lock);
			planning_request(cache);
			pthread_mutex_unlock(&cache->lock);
			break;
		}
	}
}

static void on_search_end(void *context)
{
	struct cache *cache = context;

	pthread_mutex_lock(&cache->lock);
	planning_request(cache);
	pthread_mutex_unlock(&cache->lock);
}

static void tend_search(struct cache *cache, uint64_t now_ns)
{
	bool may_search = search_gate_is_open(&cache->search_gate, now_ns);

	if (cache->searcher && searcher_has_ended(cache->searcher)) {
		searcher_finish(TAKE(cache->searcher));
		planning_catch_up(cache);
	}
	if (cache->searcher) {
		searcher_set_paused(cache->searcher, !may_search);
	} else if (may_search) {
		struct search *search = planner_take_search(cache->planner);

		if (search)
			cache->searcher = searcher_start(search, on_search_end, cache);
	}
}

static bool process_has_ended(uint32_t process)
{
	return process <= INT32_MAX && kill((pid_t)process, 0) < 0 && errno == ESRCH;
}

static void review(struct cache *cache, uint64_t now_ns)
{
	const char *advice = planner_explain(cache->planner);

	memory_review_memory(cache);
	planner_retire(cache->planner, process_has_ended);
	if (cache->trace)
		fflush(cache->trace);

	pthread_mutex_lock(&cache->lock);
	struct read_counters counters = scheduler_counters(&cache->scheduler, clock_now_ns());

	snprintf(cache->advice, sizeof(cache->advice), "%s", advice ? advice : "");
	cache->searching = cache->searcher && search_gate_is_open(&cache->search_gate, now_ns);
	pthread_mutex_unlock(&cache->lock);

	search_gate_review(&cache->search_gate, &counters,
	                   index_summary(cache->image->index)->file_count, now_ns);
	cache->reviewed_ns = now_ns;
}

/* False when the cache is closing. */
static bool wait_for_work(struct cache *cache)
{
	pthread_mutex_lock(&cache->lock);
	for (uint64_t now_ns = clock_now_ns(); !cache->planning_is_due && !cache->closing;) {
		/* An idle mount has no need to look at the memory so often. */
		bool idle = now_ns - cache->scheduler.last_read_ns > 10 * NS_PER_S &&
		            cache->scheduler.blocks.data_bytes < MIN_BUDGET_BYTES;
		uint64_t deadline_ns = MIN(cache->reviewed_ns + (idle ? 10 : 1) * REVIEW_NS,
		                           scheduler_deadline_ns(&cache->scheduler, now_ns));

		clock_wait_until(&cache->planning_wanted, &cache->lock, deadline_ns);
		now_ns = clock_now_ns();
		if (now_ns >= deadline_ns)
			break;
	}
	cache->planning_is_due = false;

	bool closing = cache->closing;

	pthread_mutex_unlock(&cache->lock);
	return !closing;
}

void *planning_run(void *argument)
{
	struct cache *cache = argument;

	while (wait_for_work(cache)) {
		uint64_t now_ns = clock_now_ns();

		pthread_mutex_lock(&cache->planner_lock);
		if (now_ns - cache->reviewed_ns >= REVIEW_NS)
			review(cache, now_ns);
		planning_catch_up(cache);
		tend_search(cache, now_ns);
		pthread_mutex_unlock(&cache->planner_lock);
	}

	pthread_mutex_lock(&cache->planner_lock);
	searcher_finish(TAKE(cache->searcher));
	if (cache->trace)
		observe(cache);
	pthread_mutex_unlock(&cache->planner_lock);
	return NULL;
}
