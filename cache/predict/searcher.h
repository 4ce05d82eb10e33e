/* Runs a predictor's search on threads of the lowest priority, on half of the processors or two. */
#pragma once

#include <stdbool.h>

#include "cache/predict/predictor.h"

struct searcher;

/* A searcher's thread calls @on_end when the search is over. NULL on failure. */
struct searcher *searcher_start(struct search *search, void (*on_end)(void *context),
                                void *context);

void searcher_set_paused(struct searcher *searcher, bool paused);
bool searcher_has_ended(struct searcher *searcher);

/* Stops the threads and releases the search. */
void searcher_finish(struct searcher *searcher);
