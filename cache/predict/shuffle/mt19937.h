/* The Mersenne Twister behind PyTorch's CPU generators. Only a seed's low 32 bits matter. */
#pragma once

#include <stdint.h>

#define MT19937_WORDS 624
#define MT19937_MIDDLE 397
#define MT19937_MULTIPLIER 1812433253U
#define MT19937_INVERSE 0x9638806dU
#define MT19937_TWIST 0x9908b0dfU
#define MT19937_TEMPER_LOW 0x9d2c5680U
#define MT19937_TEMPER_HIGH 0xefc60000U

/* Seeding makes word @number from the one before it. A macro, so that vectors can use it too. */
#define MT19937_STEP(word, number) (((word) ^ (word) >> 30) * MT19937_MULTIPLIER + (number))

struct mt19937 {
	uint32_t words[MT19937_WORDS];
	uint32_t used;
};

void mt19937_seed(struct mt19937 *generator, uint32_t seed);
void mt19937_refill(struct mt19937 *generator);
void mt19937_skip(struct mt19937 *generator, uint64_t count);

/* The seed whose state has @word at place @number. */
uint32_t mt19937_seed_of(uint32_t word, uint32_t number);

static inline uint32_t mt19937_twist(uint32_t word, uint32_t following, uint32_t middle)
{
	uint32_t joined = (word & 0x80000000) | (following & 0x7fffffff);

	return middle ^ joined >> 1 ^ (-(joined & 1) & MT19937_TWIST);
}

static inline uint32_t mt19937_temper(uint32_t word)
{
	word ^= word >> 11;
	word ^= word << 7 & MT19937_TEMPER_LOW;
	word ^= word << 15 & MT19937_TEMPER_HIGH;
	return word ^ word >> 18;
}

static inline uint32_t mt19937_next(struct mt19937 *generator)
{
	if (generator->used == MT19937_WORDS)
		mt19937_refill(generator);
	return mt19937_temper(generator->words[generator->used++]);
}
