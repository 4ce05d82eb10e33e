/*
 * Runs through all 2^32 seeds in seconds. A seed's signature is 20 bits that take two seeding
 * steps each to compute, and that also show in the order which it shuffles: bit t is the low bit
 * of output j xor output j + 454, for j = sieve_output(way, t). See docs/inference.md.
 */
#pragma once

#include <stdbool.h>

#include "cache/predict/shuffle/lanes.h"

#define SIGNATURE_BITS 20
#define SIEVE_LAG 454
#define SIEVE_PARTS 1024 /* the seeds are sieved a part at a time */

#define PAIR_LAG 227
#define MAX_PAIRS 2048

/* Flags for how to sieve, which decides the outputs that a signature comes from. */
enum {
	WAY_ODD = 1,    /* the number of items shuffled is odd */
	WAY_PAIRED = 2, /* only the seeds that agree with a pair */
	WAY_COUNT = 4,
};

/* The first bit is the highest. */
struct signature {
	uint32_t bits;
	uint32_t unknown;
};

/* What is known of outputs pair_output(way) and PAIR_LAG later. Large moduli leave few seeds. */
struct pair {
	struct residue {
		uint32_t remainder, modulus;
	} early, late;
};

struct sieve {
	const struct lane_loops *loops;
	unsigned way;
	struct pair pairs[MAX_PAIRS];
	unsigned pair_count;
	uint32_t prefix_counts[SIGNATURE_BITS + 1];
	/* A bit for each prefix, after a leading one. */
	uint32_t wanted[(2 << SIGNATURE_BITS) / 32];
};

/* Takes some of the seeds that have a wanted signature. True ends the sieving. */
typedef bool sieve_visitor(void *context, const uint32_t *seeds, size_t count);

/* The first that has the parity which the signature needs, and that generator= does not skip. */
static inline uint32_t pair_output(unsigned way)
{
	return way & WAY_ODD ? 2 : 3;
}

/* The place of the state word that the sieve guesses. */
static inline uint32_t sieve_word(unsigned way)
{
	return way & WAY_PAIRED ? pair_output(way) + PAIR_LAG + 1 : 1 + (way & WAY_ODD);
}

static inline uint32_t sieve_output(unsigned way, unsigned bit)
{
	return sieve_word(way) + 169 + 2 * bit;
}

void sieve_init(struct sieve *sieve, unsigned way);
void sieve_want(struct sieve *sieve, struct signature signature);
/* False if there is no room. */
bool sieve_add_pair(struct sieve *sieve, struct pair pair);

/* Any number of threads may call. True if @visit ended it. */
bool sieve_part(const struct sieve *sieve, unsigned part, sieve_visitor *visit, void *context);
