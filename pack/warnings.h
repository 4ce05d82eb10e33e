/* Warnings that may apply to millions of paths: the first few of a kind, and then a count. */
#pragma once

#include "base/progress.h"
#include "pack/tree.h"

enum warning_kind {
	WARNING_BROKEN_LINK,
	WARNING_SPECIAL_FILE,
	WARNING_REPLACED,
	WARNING_ABSOLUTE_NAME,
	WARNING_LEGACY_NAME,
	WARNING_COMPOSED_NAME,
	WARNING_IGNORED_BYTES,
	WARNING_UNKNOWN_PATH,
	WARNING_ODD_KEY,
	WARNING_UNREADABLE,
	WARNING_ADVICE,
	WARNING_KIND_COUNT,
};

struct warnings {
	struct progress *progress;
	uint64_t counts[WARNING_KIND_COUNT];
};

/* With NULL for @warnings, nothing is said. */
void warnings_add(struct warnings *warnings, enum warning_kind kind, const char *format, ...)
	PRINTF_LIKE(3, 4);

/* Names what tools leave behind in a dataset, and a loader would take for a class or a sample. */
void warnings_add_clutter(struct warnings *warnings, const struct tree *tree);

/* Says how many were not shown. */
void warnings_finish(const struct warnings *warnings);
