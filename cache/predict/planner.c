#include "cache/predict/planner.h"

#include <string.h>

#include "base/clock.h"
#include "cache/predict/plan_builder.h"
#include "cache/predict/predictors.h"
#include "cache/predict/search_gate.h"
#include "cache/predict/trace.h"

/* So that a fast stream cannot keep the accesses from being seen. */
#define MAX_ROUNDS 16

struct planner {
	struct planner_options options;
	struct planner_host host;
	struct fill_planner fill;
	_Atomic uint64_t memory_bytes;

	pthread_mutex_t lock;
	uint64_t now_ns, review_due_ns;
	struct scheduler_status status; /* as of the latest accesses */
	access_array accesses;
	struct predictors predictors;
	struct plan_builder *builders[MAX_PLANS]; /* oldest first */
	size_t builder_count;
	bool has_preloaded;
	struct search *search;
	struct search_gate search_gate;

	pthread_mutex_t report_lock;
	char advice[ADVICE_BYTES];
	bool is_searching;
};

struct planner *planner_new(const struct planner_options *options, const struct planner_host *host)
{
	struct planner *planner = malloc(sizeof(*planner));

	if (!planner)
		return NULL;
	*planner = (struct planner){
		.options = *options,
		.host = *host,
		.fill = {options->index, options->store, options->scheduler},
	};
	if (predictors_init(&planner->predictors, options->index, options->predict) < 0) {
		planner_free(planner);
		return NULL;
	}
	return planner;
}

static void drop_builder(struct planner *planner, size_t at)
{
	plan_builder_free(planner->builders[at]);
	for (planner->builder_count--; at < planner->builder_count; at++)
		planner->builders[at] = planner->builders[at + 1];
}

static void take_accesses(struct planner *planner)
{
	planner->accesses.count = 0;
	scheduler_take_accesses(planner->options.scheduler, &planner->accesses);
	for (size_t i = 0; planner->options.trace && i < planner->accesses.count; i++)
		trace_write(planner->options.trace, &planner->accesses.items[i]);
}

void planner_free(struct planner *planner)
{
	if (!planner)
		return;
	take_accesses(planner);
	if (planner->search)
		planner->search->release(planner->search);
	while (planner->builder_count)
		drop_builder(planner, planner->builder_count - 1);
	predictors_destroy(&planner->predictors);
	fill_planner_destroy(&planner->fill);
	free(planner->accesses.items);
	free(planner);
}

/* Drops the plan that @order replaces or, if there are too many, the one read longest ago. */
static void make_way(struct planner *planner, const struct order *order)
{
	size_t idlest = 0;

	for (size_t i = 0; i < planner->builder_count; i++) {
		const struct plan_builder *builder = planner->builders[i];

		if (builder->order->identity == order->identity &&
		    strcmp(builder->order->predictor, order->predictor) == 0) {
			drop_builder(planner, i);
			return;
		}
		if (builder->feedback.last_read < planner->builders[idlest]->feedback.last_read)
			idlest = i;
	}
	if (planner->builder_count == MAX_PLANS)
		drop_builder(planner, idlest);
}

static void take_orders(struct planner *planner)
{
	for (struct order *order; (order = predictors_take_order(&planner->predictors));) {
		make_way(planner, order);

		struct plan_builder *builder = plan_builder_new(order, planner->options.scheduler);

		if (!builder)
			continue;
		planner->builders[planner->builder_count++] = builder;
		if (builder->spans_epoch)
			fill_planner_note_epoch(&planner->fill);
	}
}

static void observe(struct planner *planner)
{
	planner->status = scheduler_status(planner->options.scheduler);

	const struct budget *budget = &planner->status.budget;
	bool may_fill = planner->status.has_room_to_fill;

	for (size_t i = 0; i < planner->builder_count; i++)
		may_fill &= !(planner->builders[i]->spans_epoch &&
		              planner->builders[i]->feedback.is_active);
	predictors_set_budget(&planner->predictors, budget->data_fit, budget->total_bytes);
	take_accesses(planner);
	for (size_t i = 0; i < planner->accesses.count; i++) {
		const struct access *access = &planner->accesses.items[i];

		predictors_observe(&planner->predictors, access);
		fill_planner_observe(&planner->fill, access, budget->data_fit, may_fill);
	}
}

static bool feed_plans(struct planner *planner, bool has_news)
{
	bool wants_more = false;

	for (size_t i = 0; i < planner->builder_count;) {
		wants_more |=
			plan_builder_feed(planner->builders[i], planner->options.index, has_news);
		if (planner->builders[i]->feedback.outcome == PLAN_RUNNING)
			i++;
		else
			drop_builder(planner, i);
	}
	return wants_more;
}

static void catch_up(struct planner *planner)
{
	bool wants_more = true;

	observe(planner);
	take_orders(planner);
	for (int round = 0; wants_more && round < MAX_ROUNDS; round++) {
		if (planner->fill.needs_index && !planner->has_preloaded)
			planner->host.preload_index(planner->host.context);
		planner->has_preloaded = planner->fill.needs_index;

		wants_more = fill_planner_feed(&planner->fill, planner->now_ns);
		wants_more |= feed_plans(planner, round == 0);
		scheduler_dispatch(planner->options.scheduler);
	}
}

static void tend_search(struct planner *planner)
{
	bool may_run = search_gate_is_open(&planner->search_gate, planner->now_ns);
	enum search_pace pace = planner->status.is_storage_slow ? SEARCH_HARD : SEARCH_GENTLY;

	while (planner->search ||
	       (may_run && (planner->search = predictors_take_search(&planner->predictors)))) {
		if (planner->host.run_search(planner->host.context, planner->search,
		                             may_run ? pace : SEARCH_PAUSED))
			return;
		planner->search->release(planner->search);
		planner->search = NULL;
		catch_up(planner);
	}
}

/* What need not follow each access. */
static void review(struct planner *planner)
{
	struct scheduler_status status = scheduler_status(planner->options.scheduler);

	for (size_t i = planner->builder_count; i-- > 0;) {
		uint32_t owner = planner->builders[i]->order->owner;

		if (owner && planner->host.has_ended(owner))
			drop_builder(planner, i);
	}
	fill_planner_review(&planner->fill, planner->host.has_ended);
	search_gate_review(&planner->search_gate, &status.counters,
	                   index_summary(planner->options.index)->file_count, planner->now_ns);
	if (planner->options.trace)
		fflush(planner->options.trace);
	planner->memory_bytes = predictors_memory_bytes(&planner->predictors) +
	                        fill_planner_memory_bytes(&planner->fill);
	planner->review_due_ns = planner->now_ns + REVIEW_NS;

	const char *advice = predictors_explain(&planner->predictors);

	AUTO_LOCK(&planner->report_lock);
	snprintf(planner->advice, sizeof(planner->advice), "%s", advice ? advice : "");
	planner->is_searching =
		planner->search && search_gate_is_open(&planner->search_gate, planner->now_ns);
}

uint64_t planner_step(struct planner *planner, uint64_t now_ns)
{
	AUTO_LOCK(&planner->lock);
	planner->now_ns = now_ns;
	if (now_ns >= planner->review_due_ns)
		review(planner);
	catch_up(planner);
	tend_search(planner);

	return planner->status.idle_ns > IDLE_AFTER_NS ? now_ns + IDLE_REVIEW_NS
	                                               : planner->review_due_ns;
}

static bool has_inferred_order(const struct planner *planner, uint32_t owner)
{
	for (size_t i = 0; i < planner->builder_count; i++) {
		const struct order *order = planner->builders[i]->order;

		if (order->owner == owner && !order->is_certain && !order->sequential &&
		    planner->builders[i]->feedback.is_active)
			return true;
	}
	return false;
}

int planner_hint(struct planner *planner, void *payload, size_t length, size_t capacity,
                 struct hint_sender sender)
{
	AUTO_LOCK(&planner->lock);
	/* The reads so far belong to the order before. */
	catch_up(planner);

	struct hint_context context = {
		.sender = sender,
		.cache_bytes = planner->status.budget.scheduler_bytes,
		.usual_cache_bytes = planner->options.usual_cache_bytes,
		.data_fit = planner->status.budget.data_fit,
		.is_inferred = has_inferred_order(planner, sender.process),
	};
	int status = hint_receive(predictors_hint(&planner->predictors), payload, length, capacity,
	                          &context);

	if (context.has_steps)
		scheduler_note_steps(planner->options.scheduler, sender.process,
		                     context.steps.samples, context.steps.busy_ns);
	catch_up(planner);
	return status;
}

struct fill_planner *planner_fill(struct planner *planner)
{
	return &planner->fill;
}

void planner_describe(struct planner *planner, struct cache_stats *stats)
{
	stats->copy_pending_bytes = fill_planner_copy_pending_bytes(&planner->fill);
	AUTO_LOCK(&planner->report_lock);
	memcpy(stats->advice, planner->advice, sizeof(stats->advice));
	if (stats->activity == ACTIVITY_SERVING && planner->is_searching)
		stats->activity = ACTIVITY_INFERRING;
}

uint64_t planner_memory_bytes(struct planner *planner)
{
	return planner->memory_bytes;
}
