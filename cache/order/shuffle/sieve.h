/*
 * Runs through all 2^32 seeds in seconds. A seed's signature is 20 bits that take two seeding
 * steps each to compute, and that also show in the order which it shuffles: bit t is the low bit
 * of output j xor output j + 454, for j = sieve_output(parity, t). See docs/inference.md.
 */
#pragma once

#include <stdbool.h>

#include "cache/order/shuffle/lanes.h"

#define SIGNATURE_BITS 20
#define SIEVE_LAG 454
#define SIEVE_PARTS 1024 /* the seeds are sieved a part at a time */

/* The first bit is the highest. */
struct signature {
	uint32_t bits;
	uint32_t unknown;
};

struct sieve {
	const struct lane_loops *loops;
	unsigned parity; /* of the number of items shuffled */
	uint32_t prefix_counts[SIGNATURE_BITS + 1];
	uint32_t
		wanted[(2 << SIGNATURE_BITS) / 32]; /* a bit for each prefix, after a leading one */
};

/* Takes some of the seeds that have a wanted signature. True ends the sieving. */
typedef bool sieve_visitor(void *context, const uint32_t *seeds, size_t count);

static inline uint32_t sieve_output(unsigned parity, unsigned bit)
{
	return 170 + parity + 2 * bit;
}

void sieve_init(struct sieve *sieve, unsigned parity);
void sieve_want(struct sieve *sieve, struct signature signature);

/* Any number of threads may call. True if @visit ended it. */
bool sieve_part(const struct sieve *sieve, unsigned part, sieve_visitor *visit, void *context);
