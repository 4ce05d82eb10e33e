/* What the machine, this process's cgroups (v1 or v2) and its Slurm job allow. */
#pragma once

#include <stdint.h>

struct memory_state {
	uint64_t limit_bytes;     /* the lowest of those */
	uint64_t available_bytes; /* free or reclaimable, under every one of those limits */
};

/* Reads a few small files. Any thread may call. Page cache is reclaimable; shared memory is not. */
struct memory_state memory_measure(void);

/* The same from copies of /proc and /sys below @root, for tests. */
struct memory_state memory_measure_below(const char *root);

/*
 * For a process of which each Slurm task on this node has one: from now on, only its share counts
 * as available. Call it before any thread starts.
 */
void memory_share_among_tasks(void);

/* The kernel's: 4 KiB, or on arm64 up to 64. */
uint32_t page_bytes(void);
