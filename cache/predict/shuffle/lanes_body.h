/*
 * The loops that are the same for every instruction set. A file that includes this first defines
 * VECTOR_LANES, and TARGET as the attribute that enables its instructions.
 */
#pragma once

#include "base/macros.h"
#include "cache/predict/shuffle/lanes.h"
#include "cache/predict/shuffle/mt19937.h"

typedef uint32_t vector __attribute__((vector_size(4 * VECTOR_LANES), may_alias));

/* A multiplication takes ten cycles, in which other vectors can have their turn. */
#define INTERLEAVED 4
#define FOR_EACH_INTERLEAVED(i) \
	_Pragma("GCC unroll 4") for (unsigned(i) = 0; (i) < INTERLEAVED; (i)++)

/* The product has the parity of these five bits of a word in its top bit. */
#define PARITY_BITS 0x01110024U
#define PARITY_MULTIPLIER 0x24008880U

TARGET static inline vector signature_bit(vector word, vector following)
{
	return (word ^ (following & PARITY_BITS) * PARITY_MULTIPLIER) >> 31;
}

TARGET static inline vector progression(uint32_t first, uint32_t step)
{
	vector values = {0};

	for (unsigned lane = 0; lane < VECTOR_LANES; lane++)
		values[lane] = first + lane * step;
	return values;
}

/* Counting through word ^ word >> 30 meets the same words, and makes their step an addition. */
TARGET static void fill(struct lanes *lanes, uint32_t number, uint32_t first)
{
	vector *words = (vector *)lanes->words, *signatures = (vector *)lanes->signatures;
	vector following = progression(first * MT19937_MULTIPLIER + number + 1, MT19937_MULTIPLIER);
	const vector top = progression(first, 0);

	for (size_t i = 0; i < LANE_COUNT / VECTOR_LANES; i++) {
		words[i] = following;
		signatures[i] = 2 + signature_bit(top, following);
		following += VECTOR_LANES * MT19937_MULTIPLIER;
	}
	lanes->count = LANE_COUNT;
}

TARGET static inline vector untemper(vector word)
{
	word ^= word >> 18;
	word ^= word << 15 & MT19937_TEMPER_HIGH;

	vector low = word;

	for (unsigned known_bits = 7; known_bits < 32; known_bits += 7)
		low = word ^ (low << 7 & MT19937_TEMPER_LOW);
	return low ^ low >> 11 ^ low >> 22;
}

/* The two outputs differ by one twist, of the word's low bits and its predecessor's top bit. */
TARGET static void fill_pairs(struct lanes *lanes, uint32_t number, struct lane_pairs pairs)
{
	vector *words = (vector *)lanes->words, *signatures = (vector *)lanes->signatures;
	vector late = progression(pairs.first_late, pairs.late_step);

	for (size_t i = 0; i < DIVIDE_UP(pairs.count, VECTOR_LANES); i++) {
		vector twisted = untemper(pairs.early ^ late), is_odd = twisted >> 31;
		vector joined = (twisted ^ (-is_odd & MT19937_TWIST)) << 1 | is_odd;
		vector word = joined & 0x7fffffff;

		word ^= ((word - number) * MT19937_INVERSE ^ joined) & 0x80000000;
		words[i] = MT19937_STEP(word, number + 1);
		signatures[i] = 2 + signature_bit(word, words[i]);
		late += VECTOR_LANES * pairs.late_step;
	}
	lanes->count = pairs.count;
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

TARGET __attribute__((always_inline)) static inline void
sign_some(vector *words, vector *signatures, uint32_t number, unsigned bits)
{
	vector leading[INTERLEAVED], word[INTERLEAVED], signature[INTERLEAVED],
		numbers = (vector){0} + number;

	FOR_EACH_INTERLEAVED(i)
	{
		word[i] = words[i];
		signature[i] = signatures[i];
	}
	for (; bits > 0; bits--, numbers += 2) {
		FOR_EACH_INTERLEAVED(i)
		{
			leading[i] = MT19937_STEP(word[i], numbers + 1);
		}
		FOR_EACH_INTERLEAVED(i)
		{
			word[i] = MT19937_STEP(leading[i], numbers + 2);
		}
		FOR_EACH_INTERLEAVED(i)
		{
			signature[i] += signature[i] + signature_bit(leading[i], word[i]);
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
