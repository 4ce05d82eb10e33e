/*
 * Each file remembers the one that the same process opened after it. A loader gives each worker
 * the same batches in every pass, so a worker's chain holds although the workers are new.
 */
#include "cache/predict/repeat.h"

#include <stdlib.h>

#include "base/process_slots.h"

#define CONVINCING_STEPS 16
/* Opens that the other predictors get to claim a loader first. */
#define HEAD_START 20
#define REMEMBERED 4

/* What one process has opened lately, the latest first. */
struct trail {
	uint32_t process;
	uint32_t nodes[REMEMBERED];
	uint32_t last; /* of those that were a step */
	unsigned retraced;
	unsigned unpredicted;
};

struct repeat {
	struct predictor predictor;
	uint32_t node_count;
	struct process_slots slots;
	struct trail trails[PROCESS_SLOTS];
	uint32_t successors[]; /* ROOT_NODE for none */
};

struct chain {
	struct order order;
	const struct repeat *repeat;
	uint32_t first;
	uint32_t node;
	uint64_t position;
};

static int chain_sample(struct order *order, uint64_t position, struct span spans[MAX_SPANS])
{
	struct chain *chain = CONTAINER_OF(order, struct chain, order);

	if (position < chain->position) {
		chain->node = chain->first;
		chain->position = 0;
	}
	for (; chain->position < position && chain->node != ROOT_NODE; chain->position++)
		chain->node = chain->repeat->successors[chain->node];
	spans[0] = (struct span){.node = chain->node, .length = SPAN_WHOLE_FILE};
	return chain->node != ROOT_NODE && position < chain->repeat->node_count ? 1 : -ENOENT;
}

static void chain_free(struct order *order, UNUSED bool was_wrong)
{
	free(CONTAINER_OF(order, struct chain, order));
}

static void offer_chain(struct repeat *repeat, const struct access *access, struct list *offers)
{
	struct chain *chain = malloc(sizeof(*chain));

	if (!chain)
		return;
	*chain = (struct chain){.repeat = repeat, .first = access->node, .node = access->node};
	chain->order = (struct order){
		.predictor = "repeat",
		.identity = access->process,
		.owner = access->process,
		.start = 1,
		.spread = 64,
		.sample = chain_sample,
		.free = chain_free,
	};
	list_append(offers, &chain->order.link);
}

/* A file opened twice over, or a label file opened for every sample, is no step. */
static bool trail_extend(struct trail *trail, uint32_t node)
{
	int at = 0;

	while (at < REMEMBERED - 1 && trail->nodes[at] != node)
		at++;

	bool is_new = trail->nodes[at] != node;

	for (; at > 0; at--)
		trail->nodes[at] = trail->nodes[at - 1];
	trail->nodes[0] = node;
	return is_new;
}

static void repeat_observe(struct predictor *predictor, const struct access *access,
                           struct list *offers)
{
	struct repeat *repeat = CONTAINER_OF(predictor, struct repeat, predictor);

	if (access->kind != ACCESS_OPEN)
		return;

	struct trail *trail = &repeat->trails[process_slots_take(&repeat->slots, access->process)];

	if (trail->process != access->process)
		*trail = (struct trail){.process = access->process};
	if (!trail_extend(trail, access->node))
		return;

	uint32_t *successor = &repeat->successors[trail->last];
	/* A run along the disk is better served as a stream, which needs less of the cache. */
	bool is_run = access->node - trail->last <= 16;

	trail->retraced = *successor == access->node ? trail->retraced + !is_run : 0;
	trail->unpredicted = access->predicted ? 0 : trail->unpredicted + 1;
	*successor = access->node;
	trail->last = access->node;
	if (trail->retraced >= CONVINCING_STEPS && trail->unpredicted >= HEAD_START) {
		trail->retraced = trail->unpredicted = 0;
		offer_chain(repeat, access, offers);
	}
}

static uint64_t repeat_memory_bytes(struct predictor *predictor)
{
	return sizeof(uint32_t) * CONTAINER_OF(predictor, struct repeat, predictor)->node_count;
}

static void repeat_free(struct predictor *predictor)
{
	free(CONTAINER_OF(predictor, struct repeat, predictor));
}

struct predictor *repeat_predictor_new(struct index *index, uint64_t limit_bytes)
{
	uint32_t node_count = index_summary(index)->node_count;
	size_t bytes = sizeof(uint32_t) * node_count;
	struct repeat *repeat = bytes <= limit_bytes ? calloc(1, sizeof(*repeat) + bytes) : NULL;

	if (!repeat)
		return NULL;
	repeat->predictor = (struct predictor){
		.observe = repeat_observe,
		.free = repeat_free,
		.memory_bytes = repeat_memory_bytes,
	};
	repeat->node_count = node_count;
	return &repeat->predictor;
}
