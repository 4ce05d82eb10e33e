#include "cache/predict/plan_builder.h"

#include <stdlib.h>
#include <sys/stat.h>

#define MAX_SPREAD (1 << 24)

struct follower *follower_new(struct order *order)
{
	struct follower *follower = calloc(1, sizeof(*follower));

	if (!follower) {
		order->free(order, false);
		return NULL;
	}
	follower->order = order;
	follower->position = order->start;
	plan_init(&follower->plan, order->start);
	follower->plan.predictor = order->predictor;
	follower->plan.sequential = order->sequential;
	follower->plan.is_certain = order->is_certain;
	return follower;
}

void follower_free(struct follower *follower)
{
	if (!follower)
		return;
	follower->order->free(follower->order, follower->plan.outcome == PLAN_WRONG);
	free(follower->found.items);
	free(follower);
}

/* Takes up to @limit blocks off the front of the span, and returns how many that was. */
static uint64_t look_up_span(struct follower *follower, struct index *index, struct span *span,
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
			array_push(&follower->found,
			           (struct looked_up){follower->position, piece, span->offset,
			                              span->offset + taken,
			                              follower->opens_sample});
			follower->opens_sample = false;
		}
		span->offset += taken;
		span->length -= taken;
	}
	return count;
}

void follower_look_up(struct follower *follower, struct index *index)
{
	for (uint64_t done = 0; done < follower->wanted; done++) {
		if (follower->span == follower->span_count) {
			follower->status = follower->order->sample(
				follower->order, follower->position, follower->spans);
			if (follower->status < 0)
				break;
			follower->span_count = MIN(follower->status, MAX_SPANS);
			follower->span = 0;
			follower->opens_sample = true;
		}
		if (follower->span < follower->span_count) {
			struct span *span = &follower->spans[follower->span];

			done += look_up_span(follower, index, span, follower->wanted - done);
			follower->span += span->length == 0;
		}
		follower->position += follower->span == follower->span_count;
	}
	follower->wanted = 0;
}

static int claim_slices(struct plan *plan, struct shelf *shelf, const struct looked_up *found)
{
	int status = 0;

	for (uint64_t at = found->from; status == 0 && at < found->to;) {
		struct piece slice = piece_slice(&found->piece, at);

		status = plan_add_claim(plan, shelf, found->position, &slice,
		                        found->opens_sample && at == found->from);
		at = piece_end(&slice);
	}
	return status;
}

void follower_claim(struct follower *follower, struct shelf *shelf, bool in_slices)
{
	struct plan *plan = &follower->plan;

	for (size_t i = 0; i < follower->found.count && plan->outcome == PLAN_RUNNING; i++) {
		const struct looked_up *found = &follower->found.items[i];
		bool is_part = found->to - found->from <= BLOCK_BYTES - SLICE_BYTES;
		int status = in_slices && is_part && piece_can_be_sliced(&found->piece)
		                     ? claim_slices(plan, shelf, found)
		                     : plan_add_claim(plan, shelf, found->position, &found->piece,
		                                      found->opens_sample);

		if (status < 0)
			plan_end(plan, shelf, PLAN_OVER);
	}
	follower->found.count = 0;
	plan->owner = follower->order->owner;
	plan->spread = MIN(follower->order->spread, MAX_SPREAD);
	plan->next_position = follower->position;
	plan->starved = follower->status == -EAGAIN;
	plan->complete = follower->status < 0 && !plan->starved;
}
