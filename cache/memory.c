#include "cache/memory.h"

#include <inttypes.h>
#include <malloc.h>

#include "base/log.h"
#include "base/size.h"

#define TRIM_INTERVAL_NS (100 * NS_PER_MS)
#define USUAL_READING_BYTES (2 * MIB)

/* Without FUSE, one process serves all the datasets of a job. */
static _Atomic uint64_t all_needed_bytes;

/*
 * Blocks are allocated by one thread and freed by another, so arenas of their own would each keep
 * their holes. A fixed threshold keeps large buffers, libfuse's too, out from among the blocks.
 */
static void prepare_allocator(void)
{
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MXFAST, 0); /* millions of small frees, merged all at once, would stall readers */
	mallopt(M_MMAP_THRESHOLD, MAPPED_BUFFER_BYTES);
	mallopt(M_TRIM_THRESHOLD, 4 * MIB);
	mallopt(M_TOP_PAD, MIB);
}

static uint64_t memory_resident_bytes(void)
{
	FILE *stream = fopen("/proc/self/statm", "re");
	uint64_t pages = 0;

	if (!stream)
		return 0;
	if (fscanf(stream, "%*u %" SCNu64, &pages) != 1)
		pages = 0;
	fclose(stream);
	return pages * page_bytes();
}

static void set_needed_bytes(struct memory_monitor *monitor, uint64_t bytes)
{
	all_needed_bytes += bytes - atomic_exchange(&monitor->needed_bytes, bytes);
}

uint64_t memory_monitor_resident_bytes(const struct memory_monitor *monitor)
{
	uint64_t own_bytes = monitor->needed_bytes, all_bytes = all_needed_bytes;
	double share = own_bytes < all_bytes ? (double)own_bytes / (double)all_bytes : 1;

	return (uint64_t)((double)memory_resident_bytes() * share);
}

struct budget memory_first_budget(const struct index_summary *summary, uint64_t setting_bytes,
                                  bool may_hand_off)
{
	uint64_t total_bytes =
		budget_total(setting_bytes, memory_measure(), memory_resident_bytes());

	prepare_allocator();
	if (total_bytes < setting_bytes)
		log_warning("memory is set to %s, but only %s is free: using that for now",
		            size_format(setting_bytes).text, size_format(total_bytes).text);
	return budget_divide(summary, total_bytes,
	                     may_hand_off && budget_holds_footprint(summary, total_bytes), 0);
}

/* A peak that is lost in a race is found again by the next read. */
void memory_monitor_charge(struct memory_monitor *monitor, int64_t bytes)
{
	uint64_t reading_bytes = atomic_fetch_add(&monitor->reading_bytes, bytes) + bytes;

	if (reading_bytes > monitor->most_reading_bytes)
		monitor->most_reading_bytes = reading_bytes;
}

/* What a crowd of readers takes beyond the daemon's usual size. It is given back over a minute. */
static uint64_t crowd_bytes(struct memory_monitor *monitor)
{
	uint64_t bytes = monitor->most_reading_bytes, reading_bytes = monitor->reading_bytes;

	monitor->most_reading_bytes = MAX(bytes - bytes / 256, reading_bytes);
	return bytes - MIN(bytes, USUAL_READING_BYTES);
}

static struct budget next_budget(struct memory_monitor *monitor, uint64_t resident_bytes)
{
	const struct index_summary *summary = index_summary(monitor->index);
	struct memory_state memory = memory_measure();
	uint64_t last_bytes = monitor->budget.total_bytes;
	uint64_t front_end_bytes = monitor->front_end_bytes;
	uint64_t total_bytes =
		budget_total(monitor->setting_bytes, memory, resident_bytes + front_end_bytes);
	bool kernel_holds_data = monitor->budget.kernel_holds_data;

	/* Free memory flickers, and a budget that followed it would keep refetching its margin. */
	if (total_bytes != monitor->setting_bytes &&
	    MAX(total_bytes, last_bytes) - MIN(total_bytes, last_bytes) < last_bytes / 16)
		total_bytes = last_bytes;

	/* The page cache gives way by itself, so it may stay for as long as it fits at all. */
	if (kernel_holds_data && !budget_holds_footprint(summary, total_bytes) &&
	    (front_end_bytes ||
	     budget_footprint(summary) > memory.available_bytes + resident_bytes)) {
		log_notice("memory has become short: going on with %s",
		           size_format(total_bytes).text);
		kernel_holds_data = false;
	}
	return budget_divide(summary, total_bytes, kernel_holds_data,
	                     planner_memory_bytes(monitor->planner) + crowd_bytes(monitor) +
	                             monitor->unfreed_bytes +
	                             (kernel_holds_data ? 0 : front_end_bytes));
}

/* Holes in the heap are worth keeping while we may fill them: fresh pages fault. */
static uint64_t allowed_resident_bytes(const struct memory_monitor *monitor,
                                       const struct scheduler_status *status)
{
	const struct budget *budget = &monitor->budget;
	uint64_t needed_bytes = monitor->needed_bytes;

	if (!budget->kernel_holds_data)
		return budget->total_bytes -
		       MIN(budget->kernel_bytes + monitor->front_end_bytes, budget->total_bytes);
	if (!status->is_streaming)
		return needed_bytes;

	/* A stream that passes through to the kernel would fault each freed page in again. */
	return MAX(needed_bytes,
	           budget->total_bytes - MIN(status->kernel_bytes, budget->total_bytes));
}

/*
 * Small blocks that go at random leave few whole pages free. So where memory is really short,
 * what a trim leaves above the limit is taken from the cache, until enough pages have come free.
 */
static void trim_heap(struct memory_monitor *monitor, uint64_t allowed_bytes)
{
	const struct budget *budget = &monitor->budget;
	uint64_t start_ns = clock_now_ns();

	malloc_trim(0);
	monitor->next_trim_ns = start_ns + MAX(TRIM_INTERVAL_NS, 20 * (clock_now_ns() - start_ns));

	uint64_t resident_bytes = memory_monitor_resident_bytes(monitor);
	uint64_t excess_bytes = resident_bytes - MIN(allowed_bytes, resident_bytes);

	if (!budget->kernel_holds_data && budget->total_bytes != monitor->setting_bytes)
		monitor->unfreed_bytes =
			MIN(monitor->unfreed_bytes + excess_bytes, budget->total_bytes);
}

static uint64_t review(void *context)
{
	struct memory_monitor *monitor = context;
	uint64_t resident_bytes = memory_monitor_resident_bytes(monitor);
	uint64_t last_bytes = monitor->budget.total_bytes;

	monitor->budget = next_budget(monitor, resident_bytes);
	index_set_memory_limit(monitor->index, monitor->budget.index_bytes);
	scheduler_set_budget(monitor->scheduler, &monitor->budget);

	struct scheduler_status status = scheduler_status(monitor->scheduler);

	buffers_set_limit(monitor->buffers, status.buffer_bytes + MIB, status.idle_ns > NS_PER_S);
	set_needed_bytes(monitor, status.used_bytes + monitor->buffers->mapped_bytes +
	                                  index_memory_bytes(monitor->index) + 32 * MIB);

	uint64_t allowed_bytes = allowed_resident_bytes(monitor, &status);

	if (resident_bytes <= allowed_bytes)
		monitor->unfreed_bytes -=
			MIN(monitor->unfreed_bytes, (allowed_bytes - resident_bytes) / 8);
	else if (monitor->budget.total_bytes < last_bytes ||
	         clock_now_ns() >= monitor->next_trim_ns)
		trim_heap(monitor, allowed_bytes);

	bool is_idle = status.idle_ns > IDLE_AFTER_NS && status.used_bytes < MIN_BUDGET_BYTES;

	return clock_now_ns() + (is_idle ? IDLE_REVIEW_NS : REVIEW_NS);
}

int memory_monitor_start(struct memory_monitor *monitor, const struct budget *budget)
{
	int status = background_start(&monitor->thread, "memory monitor", review, monitor);

	monitor->budget = *budget;
	review(monitor);
	background_wake(&monitor->thread, clock_now_ns() + REVIEW_NS);
	return status;
}

void memory_monitor_stop(struct memory_monitor *monitor)
{
	background_stop(&monitor->thread);
	set_needed_bytes(monitor, 0);
}
