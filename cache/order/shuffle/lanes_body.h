/*
 * The loops that are the same for every instruction set. A file that includes this first defines
 * VECTOR_LANES, and TARGET as the attribute that enables its instructions.
 */
#pragma once

#include "base/macros.h"
#include "cache/order/shuffle/lanes.h"
#include "cache/order/shuffle/mt19937.h"

typedef uint32_t vector __attribute__((vector_size(4 * VECTOR_LANES), may_alias));

/* A multiplication takes ten cycles, in which other vectors can have their turn. */
#define INTERLEAVED 4
#define FOR_EACH_INTERLEAVED(i) \
	_Pragma("GCC unroll 4") for (unsigned(i) = 0; (i) < INTERLEAVED; (i)++)

/* The product has the parity of these five bits of a word in its top bit. */
#define PARITY_BITS 0x01110024U
#define PARITY_MULTIPLIER 0x24008880U

TARGET static void fill(struct lanes *lanes, uint32_t first)
{
	vector *words = (vector *)lanes->words, *signatures = (vector *)lanes->signatures;
	vector word = {0};

	for (unsigned lane = 0; lane < VECTOR_LANES; lane++)
		word[lane] = first + lane;
	for (size_t i = 0; i < LANE_COUNT / VECTOR_LANES; i++, word += VECTOR_LANES) {
		words[i] = word;
		signatures[i] = (vector){0} + 1;
	}
	lanes->count = LANE_COUNT;
}

TARGET static void advance(struct lanes *lanes, uint32_t number, unsigned steps)
{
	size_t count = DIVIDE_UP(lanes->count, VECTOR_LANES);
	vector *words = (vector *)lanes->words;

	for (; steps > 0; steps--) {
		number++;
		for (size_t i = 0; i < count; i++)
			words[i] = MT19937_STEP(words[i], number);
	}
}

TARGET static inline void sign_some(vector *words, vector *signatures, uint32_t number,
                                    unsigned bits)
{
	vector word[INTERLEAVED], signature[INTERLEAVED], numbers = (vector){0} + number;

	FOR_EACH_INTERLEAVED(i)
	{
		word[i] = words[i];
		signature[i] = signatures[i];
	}
	for (; bits > 0; bits--, numbers += 2) {
		FOR_EACH_INTERLEAVED(i)
		{
			vector following = MT19937_STEP(word[i], numbers + 1);
			vector top = word[i] ^ (following & PARITY_BITS) * PARITY_MULTIPLIER;

			signature[i] += signature[i] + (top >> 31);
			word[i] = MT19937_STEP(following, numbers + 2);
		}
	}
	FOR_EACH_INTERLEAVED(i)
	{
		words[i] = word[i];
		signatures[i] = signature[i];
	}
}

TARGET static void sign(struct lanes *lanes, uint32_t number, unsigned bits)
{
	size_t count = lanes->count;

	for (size_t i = 0; i < count; i += INTERLEAVED * VECTOR_LANES)
		sign_some((vector *)&lanes->words[i], (vector *)&lanes->signatures[i], number,
		          bits);
}

static void keep_one_by_one(struct lanes *lanes, const uint32_t *wanted, UNUSED unsigned bits)
{
	size_t count = lanes->count, kept = 0;

	for (size_t i = 0; i < count; i++) {
		uint32_t signature = lanes->signatures[i];

		lanes->words[kept] = lanes->words[i];
		lanes->signatures[kept] = signature;
		kept += wanted[signature / 32] >> signature % 32 & 1;
	}
	lanes->count = kept;
}
