/* The orders that a predictor has made and that have not been taken yet. */
#pragma once

#include "cache/predict/predictor.h"

struct offers {
	struct order *orders[64];
	unsigned count;
};

static inline void offers_add(struct offers *offers, struct order *order)
{
	if (offers->count < ARRAY_SIZE(offers->orders))
		offers->orders[offers->count++] = order;
	else
		order->free(order, false);
}

/* Oldest first, since a later order may replace an earlier one. */
static inline struct order *offers_take(struct offers *offers)
{
	if (offers->count == 0)
		return NULL;

	struct order *order = offers->orders[0];

	offers->count--;
	for (unsigned i = 0; i < offers->count; i++)
		offers->orders[i] = offers->orders[i + 1];
	return order;
}

static inline void offers_discard(struct offers *offers)
{
	for (struct order *order; (order = offers_take(offers));)
		order->free(order, false);
}
