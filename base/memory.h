/* What the machine and this process's cgroups (v1 or v2) allow. */
#pragma once

#include <stdint.h>

struct memory_state {
	uint64_t limit_bytes;     /* the machine's memory, or the lowest cgroup limit */
	uint64_t available_bytes; /* free or reclaimable, under every one of those limits */
};

struct memory_state memory_measure(void);
