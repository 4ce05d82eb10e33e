#include "cache/budget.h"

#include "cache/access.h"
#include "cache/schedule/block_table.h"

/* Code, stacks, FUSE's buffers and unpacked blocks, measured on a busy mount. */
#define DAEMON_BYTES (12 * MIB)
/* A foreign image's blocks can unpack to 1 MiB each. */
#define FOREIGN_DAEMON_BYTES (20 * MIB)
/* Requests in flight and recent blocks, at their smallest. */
#define SCHEDULER_SPARE_BYTES (8 * MIB)

uint64_t budget_footprint(const struct index_summary *summary)
{
	/* A larger page wastes at most the difference, once for each file. */
	return summary->file_page_count * COUNTED_PAGE_BYTES +
	       summary->file_count * (uint64_t)(page_bytes() - COUNTED_PAGE_BYTES) +
	       (uint64_t)summary->node_count * KERNEL_INODE_BYTES;
}

/*
 * The training process shares our memory, and can grow between two of our looks at it. A budget
 * that nobody chose leaves it a wide margin. One that was set gives way only to avert a kill.
 */
uint64_t budget_total(uint64_t setting_bytes, struct memory_state memory, uint64_t daemon_bytes)
{
	uint64_t pool_bytes = memory.available_bytes + daemon_bytes;
	uint64_t margin_bytes = setting_bytes ? 48 * MIB : MAX(pool_bytes / 3, 192 * MIB);
	uint64_t safe_bytes = pool_bytes - MIN(margin_bytes, pool_bytes);

	return MAX(setting_bytes ? MIN(setting_bytes, safe_bytes) : safe_bytes, MIN_BUDGET_BYTES);
}

static uint64_t daemon_bytes(const struct index_summary *summary)
{
	return summary->foreign ? FOREIGN_DAEMON_BYTES : DAEMON_BYTES;
}

bool budget_holds_footprint(const struct index_summary *summary, uint64_t total_bytes)
{
	return budget_footprint(summary) + summary->index_bytes + daemon_bytes(summary) +
	               3 * SCHEDULER_SPARE_BYTES <=
	       total_bytes;
}

/* Enough that a file is not taken from the kernel while it is being read, unless it is large. */
static uint64_t least_kernel_copy_bytes(const struct index_summary *summary, uint64_t total_bytes)
{
	uint64_t mean_bytes = summary->file_bytes / MAX(summary->file_count, 1);
	uint64_t open_bytes = mean_bytes <= WHOLE_FILE_BYTES ? 8 * mean_bytes : 0;

	return CLAMP(MAX(total_bytes / 128, open_bytes), 3 * MIB, MIN(total_bytes / 16, 64 * MIB));
}

struct budget budget_divide(const struct index_summary *summary, uint64_t total_bytes,
                            bool kernel_holds_data, uint64_t other_bytes)
{
	struct budget budget = {
		.total_bytes = total_bytes,
		.index_bytes = MIN(summary->index_bytes + MIB, total_bytes / 2),
		.buffer_bytes = UINT64_MAX,
		.kernel_holds_data = kernel_holds_data,
	};
	uint64_t least_kernel_bytes = least_kernel_copy_bytes(summary, total_bytes);
	uint64_t fixed_bytes =
		daemon_bytes(summary) + budget.index_bytes + other_bytes + least_kernel_bytes;
	uint64_t left_bytes = total_bytes - MIN(fixed_bytes, total_bytes);
	uint64_t needed_bytes =
		summary->stored_bytes + summary->stored_bytes / 32 + 3 * SCHEDULER_SPARE_BYTES +
		summary->block_count * (ENTRY_OVERHEAD_BYTES + ALLOCATION_OVERHEAD_BYTES);

	/* Blocks of many sizes come and go, which leaves holes in the heap. */
	budget.scheduler_bytes = MAX(left_bytes - left_bytes / 32, 2 * SCHEDULER_SPARE_BYTES);
	budget.kernel_bytes = least_kernel_bytes;
	budget.data_fit = kernel_holds_data || needed_bytes <= budget.scheduler_bytes;
	if (budget.data_fit && !kernel_holds_data) {
		budget.kernel_bytes += budget.scheduler_bytes - needed_bytes;
		budget.scheduler_bytes = needed_bytes;
		budget.buffer_bytes = summary->stored_bytes / 32 + 2 * SCHEDULER_SPARE_BYTES;
	}
	assert(daemon_bytes(summary) + other_bytes + budget.index_bytes + budget.kernel_bytes +
	                       budget.scheduler_bytes <=
	               total_bytes ||
	       budget.scheduler_bytes <= 2 * SCHEDULER_SPARE_BYTES);
	return budget;
}

uint64_t budget_most_other_bytes(const struct index_summary *summary, const struct budget *budget)
{
	uint64_t least_bytes =
		daemon_bytes(summary) + budget->index_bytes + 3 * SCHEDULER_SPARE_BYTES;

	return budget->total_bytes - MIN(least_bytes, budget->total_bytes);
}

uint64_t budget_usual_cache_bytes(const struct index_summary *summary, uint64_t setting_bytes,
                                  struct memory_state memory)
{
	uint64_t total_bytes = setting_bytes ? MIN(setting_bytes, memory.limit_bytes)
	                                     : MAX(memory.limit_bytes / 2, MIN_BUDGET_BYTES);

	return budget_divide(summary, total_bytes, true, 0).scheduler_bytes;
}
