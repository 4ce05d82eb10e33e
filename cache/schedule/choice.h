/* Who gets the storage next: a waiting reader, a plan or the fill. */
#pragma once

#include "cache/schedule/scheduler.h"

/* Adds blocks to the empty fetch, unless it is better to fetch nothing now. */
void choice_make(struct scheduler *scheduler, struct fetch *fetch, uint64_t now_ns);
