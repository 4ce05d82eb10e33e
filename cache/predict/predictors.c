#include "cache/predict/predictors.h"

#include "cache/predict/hint.h"
#include "cache/predict/readahead.h"
#include "cache/predict/repeat.h"
#include "cache/predict/shuffle.h"
#include "cache/predict/streams.h"

int predictors_init(struct predictors *predictors, struct index *index, bool allowed)
{
	*predictors = (struct predictors){.index = index, .allowed = allowed};
	list_init(&predictors->offers);
	predictors->all[PREDICTOR_HINT] = hint_predictor_new(index);
	predictors->all[PREDICTOR_READAHEAD] = readahead_predictor_new(index);
	return predictors->all[PREDICTOR_HINT] && predictors->all[PREDICTOR_READAHEAD] ? 0
	                                                                               : -ENOMEM;
}

void predictors_destroy(struct predictors *predictors)
{
	for (int kind = 0; kind < PREDICTOR_COUNT; kind++)
		if (predictors->all[kind])
			predictors->all[kind]->free(predictors->all[kind]);
}

/* A predictor that cannot be had for lack of memory costs only speed. */
void predictors_set_budget(struct predictors *predictors, bool data_fit, uint64_t budget_bytes)
{
	struct predictor **all = predictors->all;

	predictors->needed = predictors->allowed && !data_fit;
	if (!predictors->needed || all[PREDICTOR_STREAMS])
		return;
	all[PREDICTOR_STREAMS] = streams_predictor_new(predictors->index);
	if (!all[PREDICTOR_SHUFFLE])
		all[PREDICTOR_SHUFFLE] = shuffle_predictor_new(predictors->index, budget_bytes / 4);
	if (!all[PREDICTOR_REPEAT])
		all[PREDICTOR_REPEAT] = repeat_predictor_new(predictors->index, budget_bytes / 16);
}

static struct predictor *at_work(struct predictors *predictors, int kind)
{
	return predictors->needed || kind == PREDICTOR_READAHEAD ? predictors->all[kind] : NULL;
}

void predictors_observe(struct predictors *predictors, const struct access *access)
{
	for (int kind = 0; kind < PREDICTOR_COUNT; kind++) {
		struct predictor *predictor = at_work(predictors, kind);

		if (predictor)
			predictor->observe(predictor, access, &predictors->offers);
	}
}

struct order *predictors_take_order(struct predictors *predictors)
{
	for (int kind = 0; kind < PREDICTOR_COUNT; kind++) {
		struct predictor *predictor = predictors->all[kind];
		struct order *order;

		while (predictor && predictor->take_order &&
		       (order = predictor->take_order(predictor))) {
			if (at_work(predictors, kind))
				return order;
			order->free(order, false);
		}
	}
	if (list_is_empty(&predictors->offers))
		return NULL;

	struct order *oldest = CONTAINER_OF(predictors->offers.next, struct order, link);

	list_remove(&oldest->link);
	return oldest;
}

struct search *predictors_take_search(struct predictors *predictors)
{
	struct search *search = NULL;

	for (int kind = 0; !search && kind < PREDICTOR_COUNT; kind++) {
		struct predictor *predictor = at_work(predictors, kind);

		if (predictor && predictor->take_search)
			search = predictor->take_search(predictor);
	}
	return search;
}

const char *predictors_explain(struct predictors *predictors)
{
	const char *explanation = NULL;

	if (!predictors->allowed)
		return "Prediction is switched off by the setting 'predict'.";
	for (int kind = 0; !explanation && kind < PREDICTOR_COUNT; kind++) {
		struct predictor *predictor = at_work(predictors, kind);

		if (predictor && predictor->explain)
			explanation = predictor->explain(predictor);
	}
	return explanation;
}

uint64_t predictors_memory_bytes(struct predictors *predictors)
{
	uint64_t bytes = 0;

	for (int kind = 0; kind < PREDICTOR_COUNT; kind++) {
		struct predictor *predictor = predictors->all[kind];

		if (predictor && predictor->memory_bytes)
			bytes += predictor->memory_bytes(predictor);
	}
	return bytes;
}
