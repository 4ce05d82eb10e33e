/* How much memory a mount may use, and how that is divided. */
#pragma once

#include "base/memory.h"
#include "image/index.h"

#define MIN_BUDGET_BYTES (64 * MIB)
/* The kernel's inode, dentry and page tree for one cached file. */
#define KERNEL_INODE_BYTES 1640

/*
 * The shares, the daemon's own size and what others hold add up to at most the total, unless that
 * would leave the scheduler less than it can work with. budget_divide() asserts this.
 */
struct budget {
	uint64_t total_bytes;
	uint64_t index_bytes;
	uint64_t kernel_bytes; /* for its copy of what was served, unless it holds the data */
	uint64_t scheduler_bytes;
	uint64_t buffer_bytes; /* the most of that which fetches in flight may take */
	bool data_fit;
	bool kernel_holds_data;
};

/* What all the files take once the kernel has cached them. */
uint64_t budget_footprint(const struct index_summary *summary);

/* The total for now, given the `memory` setting or 0, and what the daemon holds already. */
uint64_t budget_total(uint64_t setting_bytes, struct memory_state memory, uint64_t daemon_bytes);

bool budget_holds_footprint(const struct index_summary *summary, uint64_t total_bytes);

/* @other_bytes is what the predictors and a crowd of readers hold. */
struct budget budget_divide(const struct index_summary *summary, uint64_t total_bytes,
                            bool kernel_holds_data, uint64_t other_bytes);

/* The most that @other_bytes can be within this budget's total. */
uint64_t budget_most_other_bytes(const struct index_summary *summary, const struct budget *budget);

/* The cache to reckon with where a result must not depend on what happens to be free. */
uint64_t budget_usual_cache_bytes(const struct index_summary *summary, uint64_t setting_bytes,
                                  struct memory_state memory);
