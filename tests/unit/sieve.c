#include "cache/order/shuffle/sieve.h"

#include "cache/order/shuffle/permutation.h"
#include "tests/unit/check.h"

struct survivors {
	uint32_t planted;
	bool has_planted;
	uint64_t count, sum;
};

static bool count_survivors(void *context, const uint32_t *seeds, size_t count)
{
	struct survivors *survivors = context;

	for (size_t i = 0; i < count; i++) {
		survivors->has_planted |= seeds[i] == survivors->planted;
		survivors->sum += seeds[i];
	}
	survivors->count += count;
	return false;
}

/* By its definition, from the generator's outputs. */
static struct signature signature_of(uint32_t seed, unsigned parity)
{
	struct signature signature = {0};
	struct mt19937 generator;
	uint32_t outputs[700];

	mt19937_seed(&generator, seed);
	for (size_t i = 0; i < ARRAY_SIZE(outputs); i++)
		outputs[i] = mt19937_next(&generator);
	for (unsigned bit = 0; bit < SIGNATURE_BITS; bit++) {
		uint32_t at = sieve_output(parity, bit);

		signature.bits =
			signature.bits << 1 | ((outputs[at] ^ outputs[at + SIEVE_LAG]) & 1);
	}
	return signature;
}

static void every_instruction_set_keeps_the_planted_seed_and_the_same_few_others(void)
{
	const struct lane_loops *sets[] = {lane_loops_portable(), lane_loops_avx2(),
	                                   lane_loops_avx512()};
	static const unsigned wanted_counts[] = {1, 4, 9, 18, 36, 70, 140, 1000};
	static struct sieve sieve;
	uint64_t random = 1;

	for (unsigned i = 0; i < ARRAY_SIZE(wanted_counts); i++) {
		uint32_t word = test_random(&random), parity = i % 2;
		uint32_t seed = mt19937_seed_of(word, 1 + parity);
		struct signature signature = signature_of(seed, parity);
		struct survivors results[ARRAY_SIZE(sets)];

		signature.unknown = i % 3 ? 0 : 0x401;
		signature.bits ^= signature.unknown;
		sieve_init(&sieve, parity);
		sieve_want(&sieve, signature);
		for (unsigned other = 1; other < wanted_counts[i]; other++)
			sieve_want(&sieve,
			           (struct signature){test_random(&random) >> (64 - SIGNATURE_BITS),
			                              0});
		for (size_t set = 0; set < ARRAY_SIZE(sets) && sets[set]; set++) {
			results[set] = (struct survivors){.planted = seed};
			sieve.loops = sets[set];
			sieve_part(&sieve, word / (UINT32_MAX / SIEVE_PARTS + 1), count_survivors,
			           &results[set]);
			CHECK(results[set].has_planted &&
			      results[set].count < 8 * (wanted_counts[i] + 4));
			CHECK(results[set].count == results[0].count &&
			      results[set].sum == results[0].sum);
		}
	}
}

static void skipping_equals_drawing(void)
{
	for (unsigned count = 0; count < 3 * MT19937_WORDS; count++) {
		struct mt19937 skipped, drawn;

		mt19937_seed(&skipped, count);
		mt19937_skip(&skipped, count % 5);
		drawn = skipped;
		mt19937_skip(&skipped, count);
		for (unsigned i = 0; i < count; i++)
			mt19937_next(&drawn);
		CHECK(mt19937_next(&skipped) == mt19937_next(&drawn));
	}
}

static void ranks_share_one_permutation_of_four_bytes_an_item(void)
{
	const uint32_t count = 20000000;
	struct permutation *one, *other;
	struct list pool;

	list_init(&pool);
	one = permutation_of_seed(&pool, 7, count);
	other = permutation_of_seed(&pool, 7, count);
	CHECK(one && one == other && permutation_pool_bytes(&pool) / count == 4);
	permutation_put(one);
	permutation_put(other);
	CHECK(permutation_pool_bytes(&pool) == 0);
}

TEST_MAIN(CASE(every_instruction_set_keeps_the_planted_seed_and_the_same_few_others),
          CASE(skipping_equals_drawing), CASE(ranks_share_one_permutation_of_four_bytes_an_item))
