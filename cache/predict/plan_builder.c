#include "cache/predict/plan_builder.h"

#include <stdlib.h>
#include <sys/stat.h>

#define MAX_SPREAD (1 << 24)

struct plan_builder *plan_builder_new(struct order *order)
{
	struct plan_builder *builder = calloc(1, sizeof(*builder));

	if (!builder) {
		order->free(order, false);
		return NULL;
	}
	builder->order = order;
	builder->position = order->start;
	plan_init(&builder->plan, order->start);
	builder->plan.predictor = order->predictor;
	builder->plan.sequential = order->sequential;
	builder->plan.is_certain = order->is_certain;
	return builder;
}

void plan_builder_free(struct plan_builder *builder)
{
	if (!builder)
		return;
	builder->order->free(builder->order, builder->plan.outcome == PLAN_WRONG);
	free(builder->found.items);
	free(builder);
}

/* Takes up to @limit blocks off the front of the span, and returns how many that was. */
static uint64_t look_up_span(struct plan_builder *builder, struct index *index, struct span *span,
                             uint64_t limit)
{
	struct node file;
	struct piece piece;
	uint64_t count = 0;

	if (index_node(index, span->node, &file) < 0 || !S_ISREG(file.mode))
		file.size = 0;
	span->length = MIN(span->length, file.size - MIN(span->offset, file.size));

	for (; span->length && count < limit; count++) {
		uint32_t block_bytes = node_block_bytes(&file);
		uint64_t taken = MIN(span->length, block_bytes - span->offset % block_bytes);

		if (piece_look_up(&piece, index, &file, span->offset / block_bytes) == 0 &&
		    piece.block.codec != CODEC_HOLE) {
			array_push(&builder->found,
			           (struct looked_up){builder->position, piece, span->offset,
			                              span->offset + taken, builder->opens_sample});
			builder->opens_sample = false;
		}
		span->offset += taken;
		span->length -= taken;
	}
	return count;
}

void plan_builder_look_up(struct plan_builder *builder, struct index *index)
{
	for (uint64_t done = 0; done < builder->wanted; done++) {
		if (builder->span == builder->span_count) {
			builder->status = builder->order->sample(builder->order, builder->position,
			                                         builder->spans);
			if (builder->status < 0)
				break;
			builder->span_count = MIN(builder->status, MAX_SPANS);
			builder->span = 0;
			builder->opens_sample = true;
		}
		if (builder->span < builder->span_count) {
			struct span *span = &builder->spans[builder->span];

			done += look_up_span(builder, index, span, builder->wanted - done);
			builder->span += span->length == 0;
		}
		builder->position += builder->span == builder->span_count;
	}
	builder->wanted = 0;
}

static int claim_slices(struct plan *plan, struct block_table *blocks,
                        const struct looked_up *found)
{
	int status = 0;

	for (uint64_t at = found->from; status == 0 && at < found->to;) {
		struct piece slice = piece_slice(&found->piece, at);

		status = plan_add_claim(plan, blocks, found->position, &slice,
		                        found->opens_sample && at == found->from);
		at = piece_end(&slice);
	}
	return status;
}

void plan_builder_claim(struct plan_builder *builder, struct block_table *blocks, bool in_slices)
{
	struct plan *plan = &builder->plan;

	for (size_t i = 0; i < builder->found.count && plan->outcome == PLAN_RUNNING; i++) {
		const struct looked_up *found = &builder->found.items[i];
		bool is_part = found->to - found->from <= BLOCK_BYTES - SLICE_BYTES;
		int status = in_slices && is_part && piece_can_be_sliced(&found->piece)
		                     ? claim_slices(plan, blocks, found)
		                     : plan_add_claim(plan, blocks, found->position, &found->piece,
		                                      found->opens_sample);

		if (status < 0)
			plan_end(plan, blocks, PLAN_OVER);
	}
	builder->found.count = 0;
	plan->owner = builder->order->owner;
	plan->spread = MIN(builder->order->spread, MAX_SPREAD);
	plan->next_position = builder->position;
	plan->starved = builder->status == -EAGAIN;
	plan->complete = builder->status < 0 && !plan->starved;
}
