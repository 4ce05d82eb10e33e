#include "cache/predict/planner.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "cache/predict/fill_walk.h"
#include "cache/predict/plan_builder.h"
#include "cache/predict/predictors.h"

#define FILL_BATCH 256
/* Beyond memory, the predictors that need only a few reads a worker get their chance first. */
#define EPOCH_SIGNS_BEYOND_MEMORY 8

struct planner {
	struct index *index;
	struct store *store;
	struct budget budget;
	struct predictors predictors;
	bool in_epoch;

	/* Oldest first. Replaced ones stay until the next exchange, hence the room to spare. */
	struct plan_builder *builders[2 * MAX_PLANS];
	size_t builder_count;
	bool has_news; /* so an order that had no more samples may have some now */
	bool follows_shuffle;
	bool has_room_to_fill;

	struct epoch_detector detector;
	unsigned epoch_signs;
	struct fill_walk walk;
	enum fill_state fill, fill_to_start;
	bool fill_is_wanted;
	bool has_filled_all;
	int walk_status;
	struct piece pieces[FILL_BATCH];
	size_t piece_count;
	struct warm_progress warm;
};

struct planner *planner_new(struct index *index, struct store *store, bool predict)
{
	struct planner *planner = calloc(1, sizeof(*planner));

	if (!planner)
		return NULL;
	planner->index = index;
	planner->store = store;
	planner->warm.finished = true;
	if (predictors_init(&planner->predictors, index, predict) < 0) {
		planner_free(planner);
		return NULL;
	}
	return planner;
}

void planner_free(struct planner *planner)
{
	if (!planner)
		return;
	for (size_t i = 0; i < planner->builder_count; i++)
		plan_builder_free(planner->builders[i]);
	predictors_destroy(&planner->predictors);
	free(planner);
}

static void unschedule(struct plan_builder *builder, struct scheduler *scheduler)
{
	if (builder->scheduled)
		scheduler_remove_plan(scheduler, &builder->plan);
	builder->scheduled = false;
	builder->retired = true;
}

void planner_withdraw(struct planner *planner, struct scheduler *scheduler)
{
	for (size_t i = 0; i < planner->builder_count; i++)
		unschedule(planner->builders[i], scheduler);
}

void planner_set_budget(struct planner *planner, const struct budget *budget)
{
	planner->budget = *budget;
	predictors_set_budget(&planner->predictors, budget->data_fit, budget->total_bytes);
}

/* An epoch will touch all of the index and all of the data, in no order that suits a disk. */
static void begin_epoch(struct planner *planner)
{
	if (planner->in_epoch)
		return;
	planner->in_epoch = true;
	index_preload(planner->index);
	if (planner->store)
		store_keep(planner->store, 0, store_size(planner->store));
}

static void free_retired_builders(struct planner *planner)
{
	size_t kept = 0;

	for (size_t i = 0; i < planner->builder_count; i++) {
		struct plan_builder *builder = planner->builders[i];

		if (builder->retired && !builder->scheduled)
			plan_builder_free(builder);
		else
			planner->builders[kept++] = builder;
	}
	planner->builder_count = kept;
}

static void adopt(struct planner *planner, struct order *order)
{
	for (size_t i = 0; i < planner->builder_count; i++) {
		const struct order *earlier = planner->builders[i]->order;

		if (earlier->identity == order->identity &&
		    strcmp(earlier->predictor, order->predictor) == 0)
			planner->builders[i]->retired = true;
	}
	if (planner->builder_count == ARRAY_SIZE(planner->builders)) {
		order->free(order, false);
		return;
	}
	if (!order->sequential || order->is_certain)
		begin_epoch(planner);

	struct plan_builder *builder = plan_builder_new(order);

	if (builder)
		planner->builders[planner->builder_count++] = builder;
}

static void take_orders(struct planner *planner)
{
	for (struct order *order; (order = predictors_take_order(&planner->predictors));)
		adopt(planner, order);
	planner->has_news = true;
}

static int start_fill(struct planner *planner, const struct node *scope, enum fill_state fill)
{
	bool with_rest = fill == FILL_FOR_EPOCH && planner->budget.data_fit;
	int status = fill_walk_start(&planner->walk, planner->index, scope, with_rest);

	planner->piece_count = 0;
	planner->walk_status = status;
	planner->fill = planner->fill_to_start = fill;
	return status;
}

static void watch_for_epoch(struct planner *planner, const struct access *access)
{
	struct node scope;

	if (planner->fill != FILL_OFF ||
	    !epoch_detect(&planner->detector, planner->index, access, &scope))
		return;
	begin_epoch(planner);
	if (!planner->budget.data_fit && ++planner->epoch_signs < EPOCH_SIGNS_BEYOND_MEMORY)
		return;

	/* A random read of an array that does not fit should cost its own blocks and no more. */
	if (planner->budget.data_fit ||
	    (S_ISDIR(scope.mode) && planner->has_room_to_fill && !planner->follows_shuffle))
		start_fill(planner, &scope, FILL_FOR_EPOCH);
}

void planner_observe(struct planner *planner, const struct access *accesses, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		predictors_observe(&planner->predictors, &accesses[i]);
		watch_for_epoch(planner, &accesses[i]);
	}
	take_orders(planner);
}

int planner_hint(struct planner *planner, void *payload, size_t length, size_t capacity,
                 uint32_t process)
{
	struct hint_context context = {
		.process = process,
		.cache_bytes = planner->budget.scheduler_bytes,
		.data_fit = planner->budget.data_fit,
	};
	int status = hint_receive(predictors_hint(&planner->predictors), payload, length, capacity,
	                          &context);

	take_orders(planner);
	return status;
}

int planner_warm(struct planner *planner, const struct node *scope)
{
	struct fill_extent extent;

	if (!planner->warm.finished)
		return -EBUSY;
	index_preload(planner->index);

	int status = fill_measure(planner->index, scope, &extent);

	if (status < 0)
		return status;
	if (planner->store && scope->number == ROOT_NODE)
		store_keep(planner->store, 0, store_size(planner->store));
	else if (planner->store)
		store_keep(planner->store, extent.low_offset,
		           extent.high_offset - extent.low_offset);
	planner->warm = (struct warm_progress){.total_bytes = extent.file_bytes};
	return start_fill(planner, scope, FILL_ON_REQUEST);
}

struct warm_progress planner_warm_progress(const struct planner *planner)
{
	return planner->warm;
}

void planner_retire(struct planner *planner, bool (*has_ended)(uint32_t process))
{
	for (size_t i = 0; i < planner->builder_count; i++) {
		struct plan_builder *builder = planner->builders[i];

		builder->retired |= builder->order->owner && has_ended(builder->order->owner);
	}
}

static void retire_if_crowded(struct planner *planner, struct scheduler *scheduler)
{
	struct plan_builder *idlest = NULL;
	size_t scheduled = 0;

	for (size_t i = 0; i < planner->builder_count; i++) {
		struct plan_builder *builder = planner->builders[i];

		scheduled += builder->scheduled;
		if (builder->scheduled &&
		    (!idlest || builder->plan.last_read < idlest->plan.last_read))
			idlest = builder;
	}
	if (scheduled >= MAX_PLANS)
		unschedule(idlest, scheduler);
}

static bool exchange_claims(struct planner *planner, struct scheduler *scheduler)
{
	bool more = false;

	planner->follows_shuffle = false;
	for (size_t i = 0; i < planner->builder_count; i++) {
		struct plan_builder *builder = planner->builders[i];
		struct plan *plan = &builder->plan;

		if (builder->retired || plan->outcome != PLAN_RUNNING) {
			unschedule(builder, scheduler);
			more = true;
			continue;
		}
		plan_builder_claim(builder, &scheduler->blocks,
		                   !planner->budget.data_fit &&
		                           plan_set_is_lapping(&scheduler->plans, plan));
		if (!builder->scheduled) {
			retire_if_crowded(planner, scheduler);
			scheduler_add_plan(scheduler, plan);
			builder->scheduled = true;
		}
		if (!plan->starved || planner->has_news)
			builder->wanted = plan_set_claims_wanted(&scheduler->plans, plan, false);
		planner->follows_shuffle |= plan->active && plan_spans_epoch(plan);
		more |= builder->wanted > 0;
	}
	planner->has_news = false;
	return more;
}

static void queue_piece(const struct piece *piece, struct block_table *blocks,
                        struct handoff *handoff)
{
	if (piece->block.codec == CODEC_HOLE || handoff_is_done(handoff, piece))
		return;

	struct block_entry *entry = block_table_get(blocks, piece);

	if (!entry)
		return;
	handoff_expect(handoff, piece, entry);
	if (entry->state == ENTRY_READY)
		block_table_refresh(blocks, entry);
	else
		block_table_queue(blocks, entry);
}

static void end_fill(struct planner *planner, const struct scheduler *scheduler)
{
	if (planner->fill == FILL_ON_REQUEST) {
		bool walk_failed = planner->walk_status < 0 && planner->walk_status != -ENOENT;

		planner->warm.status = walk_failed ? planner->walk_status : scheduler->fill_status;
		planner->warm.finished = true;
	}
	if (planner->walk.covers_all && planner->walk_status == -ENOENT &&
	    scheduler->fill_status == 0)
		planner->has_filled_all = true;
	planner->fill = FILL_OFF;
}

/* Once the kernel has been given everything, a fill could only bring back what it has dropped. */
static bool is_worth_filling(const struct planner *planner, const struct scheduler *scheduler,
                             struct handoff *handoff)
{
	const struct storage_profile *storage = &scheduler->storage;
	double stream_s =
		(double)index_summary(planner->index)->data_end / (double)storage->bytes_per_s;
	bool is_asked = planner->fill_to_start == FILL_ON_REQUEST;
	double misses = stream_s * NS_PER_S / (double)storage_profile_seek_ns(storage);

	return !handoff->records || handoff_review(handoff, is_asked ? 0 : misses) || is_asked ||
	       !planner->has_filled_all;
}

static bool exchange_fill(struct planner *planner, struct scheduler *scheduler,
                          struct handoff *handoff)
{
	if (planner->fill_to_start != FILL_OFF && !is_worth_filling(planner, scheduler, handoff))
		planner->fill_to_start = FILL_OFF;
	if (planner->fill_to_start != FILL_OFF) {
		scheduler_start_fill(scheduler, planner->fill_to_start,
		                     index_summary(planner->index)->data_end);
		planner->fill_to_start = FILL_OFF;
	}
	for (size_t i = 0; i < planner->piece_count && scheduler->fill_has_more; i++) {
		queue_piece(&planner->pieces[i], &scheduler->blocks, handoff);
		if (planner->fill == FILL_ON_REQUEST)
			planner->warm.done_bytes += planner->pieces[i].block.bytes;
	}
	planner->piece_count = 0;
	scheduler->fill_has_more &= planner->walk_status == 0;
	if (!scheduler->fill_has_more && !scheduler->blocks.queued_bytes &&
	    !scheduler->fill_flights)
		end_fill(planner, scheduler);
	planner->has_room_to_fill = block_table_has_unused_room(&scheduler->blocks);
	return planner->fill_is_wanted = scheduler_fill_wants(scheduler, false);
}

bool planner_exchange(struct planner *planner, struct scheduler *scheduler, struct handoff *handoff)
{
	bool more = exchange_fill(planner, scheduler, handoff);

	return exchange_claims(planner, scheduler) || more;
}

void planner_prepare(struct planner *planner)
{
	free_retired_builders(planner);
	for (size_t i = 0; i < planner->builder_count; i++)
		plan_builder_look_up(planner->builders[i], planner->index);

	while (planner->fill_is_wanted && planner->walk_status == 0 &&
	       planner->piece_count < FILL_BATCH) {
		planner->walk_status = fill_walk_next(&planner->walk, planner->index,
		                                      &planner->pieces[planner->piece_count]);
		planner->piece_count += planner->walk_status == 0;
	}
	planner->fill_is_wanted = false;
}

struct search *planner_take_search(struct planner *planner)
{
	return predictors_take_search(&planner->predictors);
}

const char *planner_explain(struct planner *planner)
{
	return predictors_explain(&planner->predictors);
}

uint64_t planner_memory_bytes(struct planner *planner)
{
	return predictors_memory_bytes(&planner->predictors);
}
