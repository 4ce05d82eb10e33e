#include "cache/predict/shuffle/mt19937.h"

void mt19937_seed(struct mt19937 *generator, uint32_t seed)
{
	generator->words[0] = seed;
	for (uint32_t i = 1; i < MT19937_WORDS; i++)
		generator->words[i] = MT19937_STEP(generator->words[i - 1], i);
	generator->used = MT19937_WORDS;
}

void mt19937_refill(struct mt19937 *generator)
{
	const unsigned wrap = MT19937_WORDS - MT19937_MIDDLE;
	uint32_t *words = generator->words;
	unsigned i = 0;

	for (; i < wrap; i++)
		words[i] = mt19937_twist(words[i], words[i + 1], words[i + MT19937_MIDDLE]);
	for (; i < MT19937_WORDS - 1; i++)
		words[i] = mt19937_twist(words[i], words[i + 1], words[i - wrap]);
	words[i] = mt19937_twist(words[i], words[0], words[i - wrap]);
	generator->used = 0;
}

void mt19937_skip(struct mt19937 *generator, uint64_t count)
{
	for (count += generator->used; count > MT19937_WORDS; count -= MT19937_WORDS)
		mt19937_refill(generator);
	generator->used = count;
}

uint32_t mt19937_seed_of(uint32_t word, uint32_t number)
{
	for (; number > 0; number--) {
		word = (word - number) * MT19937_INVERSE;
		word ^= word >> 30;
	}
	return word;
}
