/* The few lines with which `run` ends: whether storage held the job up, and what would help. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "cache/predict/hint_protocol.h"
#include "cache/stats.h"

struct run_snapshot {
	struct cache_stats cache;
	struct hint_status hints;
};

int run_snapshot_take(int control, struct run_snapshot *snapshot, struct error *error);

/* The one change most likely to help, judging by what happened between the two. */
const char *run_report_advice(const struct run_snapshot *before, const struct run_snapshot *after,
                              bool shuffled_extents);

void run_report_print(int control, const struct run_snapshot *before,
                      const struct run_snapshot *after, bool shuffled_extents);
