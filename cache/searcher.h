/* Runs a predictor's search on threads of the lowest priority, on half of the processors. */
#pragma once

#include "base/background.h"
#include "cache/predict/planner.h"

#define MAX_SEARCH_THREADS 8

/* Set @planner, and leave the rest zero. One thread calls at a time. */
struct searcher {
	struct background *planner; /* woken when the search is over */
	struct background threads[MAX_SEARCH_THREADS];
	int thread_count;

	pthread_mutex_t lock;
	struct search *search;
	bool may_run, is_exhausted;
	int running_steps;
};

/* As a planner host's run_search(). The threads start when they are first needed. */
bool searcher_run(struct searcher *searcher, struct search *search, enum search_pace pace);
void searcher_stop(struct searcher *searcher);
