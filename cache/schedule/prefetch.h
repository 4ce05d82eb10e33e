/* Which of the plans' blocks to fetch next. In a lap, the horizons move with the arm. */
#pragma once

#include "cache/schedule/fetch.h"
#include "cache/schedule/plan_set.h"

/* Add blocks to an empty fetch, if any are due and have room. */
void prefetch_windows(struct plan_set *plans, struct fetch *fetch);
void prefetch_laps(struct plan_set *plans, struct fetch *fetch);

/* Whether the next lap is held up only by claims that are being looked up. */
bool prefetch_awaits_claims(const struct plan_set *plans);
