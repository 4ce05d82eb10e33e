/* The predictors of one mount, as one. The calls are those of struct predictor. */
#pragma once

#include "cache/predict/predictor.h"

/* Best evidence first. */
enum predictor_kind {
	PREDICTOR_HINT,
	PREDICTOR_SHUFFLE,
	PREDICTOR_REPEAT,
	PREDICTOR_STREAMS,
	PREDICTOR_READAHEAD,
	PREDICTOR_COUNT,
};

struct predictors {
	struct index *index;
	bool allowed;
	bool needed;
	struct predictor *all[PREDICTOR_COUNT];
	struct list offers; /* oldest first, since a later order may replace an earlier one */
};

/* Unless @allowed, or while the data fit, only readahead within a file gives orders. */
int predictors_init(struct predictors *predictors, struct index *index, bool allowed);
void predictors_destroy(struct predictors *predictors);
void predictors_set_budget(struct predictors *predictors, bool data_fit, uint64_t budget_bytes);

void predictors_observe(struct predictors *predictors, const struct access *access);
struct order *predictors_take_order(struct predictors *predictors);
struct search *predictors_take_search(struct predictors *predictors);
const char *predictors_explain(struct predictors *predictors);
uint64_t predictors_memory_bytes(struct predictors *predictors);

static inline struct predictor *predictors_hint(struct predictors *predictors)
{
	return predictors->all[PREDICTOR_HINT];
}
