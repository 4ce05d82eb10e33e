#include "cache/predict/shuffle/sieve.h"

#include <string.h>

#include "base/macros.h"
#include "cache/predict/shuffle/mt19937.h"

#define PART_WORDS ((uint32_t)((UINT64_C(1) << 32) / SIEVE_PARTS))

/*
 * Dropping dead lanes waits until one in this many is alive. It costs less than a bit on whole
 * vectors, and a few bits lane by lane.
 */
#define VECTOR_THINNING 3
#define LANE_THINNING 7

/* One thread's way through one part. */
struct pass {
	struct lanes lanes;
	const struct sieve *sieve;
	sieve_visitor *visit;
	void *context;
	uint32_t seeds[2 * LANE_COUNT];
	size_t seed_count;
};

void sieve_init(struct sieve *sieve, unsigned way)
{
	memset(sieve, 0, sizeof(*sieve));
	sieve->loops = lane_loops_best();
	sieve->way = way;
	sieve->prefix_counts[0] = 1;
}

static void want_exactly(struct sieve *sieve, uint32_t bits)
{
	uint32_t prefix = 1U << SIGNATURE_BITS | bits;

	for (unsigned length = SIGNATURE_BITS; length > 0; length--, prefix /= 2) {
		uint32_t *word = &sieve->wanted[prefix / 32], bit = 1U << prefix % 32;

		sieve->prefix_counts[length] += !(*word & bit);
		*word |= bit;
	}
}

void sieve_want(struct sieve *sieve, struct signature signature)
{
	uint32_t filling = 0;

	do {
		want_exactly(sieve, (signature.bits & ~signature.unknown) | filling);
		filling = (filling - signature.unknown) & signature.unknown;
	} while (filling != 0);
}

bool sieve_add_pair(struct sieve *sieve, struct pair pair)
{
	if (sieve->pair_count == MAX_PAIRS)
		return false;
	sieve->pairs[sieve->pair_count++] = pair;
	return true;
}

/* The signature length at which to drop lanes next, having done so at @length. */
static unsigned next_stop(const struct sieve *sieve, unsigned length)
{
	uint64_t lanes = sieve->prefix_counts[length], thinning;

	do {
		length++;
		lanes *= 2;
		thinning = length <= sieve->loops->register_bits ? VECTOR_THINNING : LANE_THINNING;
	} while (length < SIGNATURE_BITS && lanes < sieve->prefix_counts[length] * thinning);
	return length;
}

static bool hand_over(struct pass *pass)
{
	size_t count = pass->seed_count;

	pass->seed_count = 0;
	return pass->visit(pass->context, pass->seeds, count);
}

/* Takes the seeds of the freshly filled lanes that have a wanted signature. True ends the pass. */
static bool sift(struct pass *pass)
{
	const struct sieve *sieve = pass->sieve;
	const uint32_t before_first = sieve_word(sieve->way) - 1;
	struct lanes *lanes = &pass->lanes;

	for (unsigned length = 1, stop = 0; length < SIGNATURE_BITS && lanes->count;
	     length = stop) {
		stop = next_stop(sieve, stop);
		sieve->loops->sign(lanes, before_first + 2 * length, stop - length);
		sieve->loops->keep(lanes, sieve->wanted, stop);
	}
	for (size_t i = 0; i < lanes->count; i++)
		pass->seeds[pass->seed_count++] =
			mt19937_seed_of(lanes->words[i], before_first + 2 * SIGNATURE_BITS);
	return pass->seed_count >= LANE_COUNT && hand_over(pass);
}

static bool sift_words(struct pass *pass, unsigned part)
{
	const struct sieve *sieve = pass->sieve;

	for (uint32_t done = 0; done < PART_WORDS; done += LANE_COUNT) {
		sieve->loops->fill(&pass->lanes, sieve_word(sieve->way), part * PART_WORDS + done);
		if (sift(pass))
			return true;
	}
	return false;
}

static uint32_t value_count(struct residue residue)
{
	return (UINT32_MAX - residue.remainder) / residue.modulus + 1;
}

static uint32_t value_at(struct residue residue, uint32_t number)
{
	return residue.remainder + number * residue.modulus;
}

static bool sift_pair(struct pass *pass, struct pair pair, unsigned part)
{
	const struct sieve *sieve = pass->sieve;
	uint32_t late_count = value_count(pair.late);

	for (uint32_t early = part; early < value_count(pair.early); early += SIEVE_PARTS) {
		for (uint32_t late = 0; late < late_count; late += LANE_COUNT) {
			struct lane_pairs pairs = {value_at(pair.early, early),
			                           value_at(pair.late, late), pair.late.modulus,
			                           MIN(late_count - late, LANE_COUNT)};

			sieve->loops->fill_pairs(&pass->lanes, sieve_word(sieve->way), pairs);
			if (sift(pass))
				return true;
		}
	}
	return false;
}

bool sieve_part(const struct sieve *sieve, unsigned part, sieve_visitor *visit, void *context)
{
	struct pass pass = {.sieve = sieve, .visit = visit, .context = context};

	if (!(sieve->way & WAY_PAIRED) && sift_words(&pass, part))
		return true;
	for (unsigned i = 0; i < sieve->pair_count; i++) {
		if (sift_pair(&pass, sieve->pairs[i], part))
			return true;
	}
	return hand_over(&pass);
}
