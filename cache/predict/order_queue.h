/* The orders that a predictor has made and that have not been taken yet. */
#pragma once

#include "cache/predict/predictor.h"

struct order_queue {
	struct order *orders[64];
	unsigned count;
};

static inline void order_queue_add(struct order_queue *queue, struct order *order)
{
	if (queue->count < ARRAY_SIZE(queue->orders))
		queue->orders[queue->count++] = order;
	else
		order->free(order, false);
}

/* Oldest first, since a later order may replace an earlier one. */
static inline struct order *order_queue_take(struct order_queue *queue)
{
	if (queue->count == 0)
		return NULL;

	struct order *order = queue->orders[0];

	queue->count--;
	for (unsigned i = 0; i < queue->count; i++)
		queue->orders[i] = queue->orders[i + 1];
	return order;
}

static inline void order_queue_discard(struct order_queue *queue)
{
	for (struct order *order; (order = order_queue_take(queue));)
		order->free(order, false);
}
