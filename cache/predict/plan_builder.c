#include "cache/predict/plan_builder.h"

#include <sys/stat.h>

#include "base/memory.h"

#define MAX_SPREAD (1 << 24)

static struct plan_source describe_order(const struct plan_builder *builder)
{
	const struct order *order = builder->order;

	return (struct plan_source){
		.predictor = order->predictor,
		.owner = order->owner,
		.spread = MIN(order->spread, MAX_SPREAD),
		.sequential = order->sequential,
		.is_certain = order->is_certain,
		.next_position = builder->position,
		.is_starved = builder->status == -EAGAIN,
		.is_complete = builder->status < 0 && builder->status != -EAGAIN,
	};
}

struct plan_builder *plan_builder_new(struct order *order, struct scheduler *scheduler)
{
	AUTO_FREE struct plan_builder *builder = malloc(sizeof(*builder));

	if (builder) {
		*builder = (struct plan_builder){.order = order,
		                                 .scheduler = scheduler,
		                                 .position = order->start,
		                                 .feedback.last_read = UINT64_MAX};

		struct plan_source source = describe_order(builder);

		builder->spans_epoch = plan_spans_epoch(&source);
		builder->plan = scheduler_add_plan(scheduler, &source);
		if (builder->plan)
			return TAKE(builder);
	}
	order->free(order, false);
	return NULL;
}

void plan_builder_free(struct plan_builder *builder)
{
	enum plan_outcome outcome = scheduler_remove_plan(builder->scheduler, builder->plan);

	builder->order->free(builder->order, outcome == PLAN_WRONG);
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
			/* The kernel asks for whole pages, which may be larger than slices. */
			uint64_t from = MAX(ROUND_DOWN(span->offset, page_bytes()), piece.offset);
			uint64_t to = MIN(ROUND_UP(span->offset + taken, page_bytes()),
			                  piece_end(&piece));

			array_push(&builder->found,
			           (struct planned_read){builder->position, piece, from, to,
			                                 builder->opens_sample});
			builder->opens_sample = false;
		}
		span->offset += taken;
		span->length -= taken;
	}
	return count;
}

static void look_up(struct plan_builder *builder, struct index *index, uint64_t wanted)
{
	for (uint64_t done = 0; done < wanted; done++) {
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

			done += look_up_span(builder, index, span, wanted - done);
			builder->span += span->length == 0;
		}
		builder->position += builder->span == builder->span_count;
	}
}

bool plan_builder_feed(struct plan_builder *builder, struct index *index, bool has_news)
{
	look_up(builder, index, builder->feedback.wanted);

	struct plan_source source = describe_order(builder);

	builder->feedback = scheduler_feed_plan(builder->scheduler, builder->plan, &source,
	                                        builder->found.items, builder->found.count);
	builder->found.count = 0;
	if (source.is_starved && !has_news)
		builder->feedback.wanted = 0;
	return builder->feedback.wanted > 0;
}
