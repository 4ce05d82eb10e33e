/* What the settings say about a mount. */
#pragma once

#include "store/store.h"

struct mount_options {
	struct store_options store;
	uint64_t memory_bytes; /* 0: follow the memory that is free */
	bool predict;
	bool zero_message_open;
	bool allow_other;
	uint32_t uid;
	uint32_t gid;
	const char *log_file;     /* NULL: syslog, or standard error in the foreground */
	const char *trace_file;   /* NULL: accesses are not recorded */
	const char *fuse_options; /* comma-separated, for libfuse; may be NULL */
	bool is_temporary;   /* made by `run`: no signal ends it, and the last run unmounts it */
	bool removes_folder; /* that run removes the folder too */
};
