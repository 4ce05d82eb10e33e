#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Of the latest request to load a file or folder ahead of time. Sizes are those of the files. */
struct warm_progress {
	uint64_t total_bytes;
	uint64_t done_bytes;
	uint64_t disk_cache_pending_bytes;
	int32_t status; /* 0 or a negative errno */
	bool finished;
	int32_t disk_cache_status; /* why the disk cache gave up, or 0 */
};
