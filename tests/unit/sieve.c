#include "cache/predict/shuffle/sieve.h"

#include "cache/predict/shuffle/layout.h"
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
static struct signature signature_of(uint32_t seed, unsigned way)
{
	struct signature signature = {0};
	struct mt19937 generator;
	uint32_t outputs[700];

	mt19937_seed(&generator, seed);
	for (size_t i = 0; i < ARRAY_SIZE(outputs); i++)
		outputs[i] = mt19937_next(&generator);
	for (unsigned bit = 0; bit < SIGNATURE_BITS; bit++) {
		uint32_t at = sieve_output(way, bit);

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

/* The first reads of a loader's workers, as items. */
static struct candidate read_epoch(uint32_t seed, unsigned skipped, uint32_t items,
                                   unsigned workers, unsigned batch)
{
	struct candidate candidate = {.dataset.count = items, .is_likely = true};
	struct permutation *permutation;
	struct mt19937 generator;

	mt19937_seed(&generator, seed);
	mt19937_skip(&generator, skipped);
	permutation = permutation_get(NULL, &generator, items);
	CHECK(permutation);
	for (unsigned worker = 0; worker < workers; worker++)
		CHECK(array_push(&candidate.trails, (struct trail){0}) == 0);
	for (uint32_t position = 0; position < 1000 * workers; position++) {
		struct trail *trail = &candidate.trails.items[position / batch % workers];

		CHECK(array_push(&trail->items, permutation_at(permutation, position)) == 0);
	}
	permutation_put(permutation);
	return candidate;
}

/*
 * The first tier that keeps @seed. Of a round through all the seeds it sieves only the first part,
 * and of a round through pairs all parts.
 */
static enum tier tier_that_keeps(uint32_t seed, struct candidate candidate, unsigned *way)
{
	struct survivors survivors = {.planted = seed};
	struct layouts layouts = {0};
	static struct sieve sieve;
	struct round round;

	CHECK(layouts_add(&layouts, &candidate, 0) == 0);
	while (!survivors.has_planted && layouts_begin_round(&layouts, TIER_ANY, &sieve, &round)) {
		for (unsigned part = 0; part < (sieve.way & WAY_PAIRED ? SIEVE_PARTS : 1); part++)
			sieve_part(&sieve, part, count_survivors, &survivors);
		layouts_end_round(&layouts, &sieve, round, SIEVE_PARTS);
	}
	*way = sieve.way;
	layouts_clear(&layouts);
	for (size_t i = 0; i < candidate.trails.count; i++)
		free(candidate.trails.items[i].items.items);
	free(candidate.trails.items);
	return survivors.has_planted ? round.tier : TIER_COUNT;
}

static void any_batch_size_and_any_generator_have_their_turn(void)
{
	static const struct {
		uint32_t items;
		unsigned workers, batch, skipped;
		enum tier tier;
	} loaders[] = {
		{6001, 2, 37, 0, TIER_ANY},
		{6000, 3, 64, LOADER_OUTPUTS, TIER_ROUND},
		{6001, 4, 100, LOADER_OUTPUTS, TIER_ANY},
		{6000, 2, 1024, 0, TIER_USUAL},
	};

	for (size_t i = 0; i < ARRAY_SIZE(loaders); i++) {
		unsigned way = loaders[i].items % 2;
		uint32_t seed = mt19937_seed_of(1000 + i, sieve_word(way));
		struct candidate epoch = read_epoch(seed, loaders[i].skipped, loaders[i].items,
		                                    loaders[i].workers, loaders[i].batch);

		CHECK(tier_that_keeps(seed, epoch, &way) == loaders[i].tier);
	}
}

static void any_seed_of_a_large_dataset_is_among_the_few_that_a_pair_leaves(void)
{
	static const unsigned batches[] = {64, 256, 100, 32, 700};
	uint64_t random = 1;

	for (unsigned i = 0; i < ARRAY_SIZE(batches); i++) {
		uint32_t seed = test_random(&random), items = i == 0 ? 2000001 : 20000000 + i;
		unsigned skipped = i == 3 ? LOADER_OUTPUTS : 0, way;
		struct candidate epoch = read_epoch(seed, skipped, items, 2 + i % 3, batches[i]);

		CHECK(tier_that_keeps(seed, epoch, &way) < TIER_COUNT && way & WAY_PAIRED);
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
          CASE(any_batch_size_and_any_generator_have_their_turn),
          CASE(any_seed_of_a_large_dataset_is_among_the_few_that_a_pair_leaves),
          CASE(skipping_equals_drawing), CASE(ranks_share_one_permutation_of_four_bytes_an_item))
