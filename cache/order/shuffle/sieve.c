#include "cache/order/shuffle/sieve.h"

#include <string.h>

#include "base/macros.h"
#include "cache/order/shuffle/mt19937.h"

#define PART_WORDS ((uint32_t)((UINT64_C(1) << 32) / SIEVE_PARTS))

/* Dropping dead lanes costs about as much as a bit or two, so it waits until most are dead. */
#define THINNING 7

void sieve_init(struct sieve *sieve, unsigned parity)
{
	memset(sieve, 0, sizeof(*sieve));
	sieve->loops = lane_loops_best();
	sieve->parity = parity;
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

/* The signature length at which to drop lanes next, having done so at @length. */
static unsigned next_stop(const struct sieve *sieve, unsigned length)
{
	uint64_t lanes = sieve->prefix_counts[length];

	do {
		length++;
		lanes *= 2;
	} while (length < SIGNATURE_BITS &&
	         lanes < (uint64_t)sieve->prefix_counts[length] * THINNING);
	return length;
}

bool sieve_part(const struct sieve *sieve, unsigned part, sieve_visitor *visit, void *context)
{
	const uint32_t first_number = 1 + sieve->parity;
	uint32_t seeds[2 * LANE_COUNT];
	struct lanes lanes = {0};
	size_t count = 0;

	for (uint32_t done = 0; done < PART_WORDS; done += LANE_COUNT) {
		sieve->loops->fill(&lanes, part * PART_WORDS + done);
		for (unsigned length = 0, stop; length < SIGNATURE_BITS && lanes.count;
		     length = stop) {
			stop = next_stop(sieve, length);
			sieve->loops->sign(&lanes, first_number + 2 * length, stop - length);
			sieve->loops->keep(&lanes, sieve->wanted, stop);
		}
		for (size_t i = 0; i < lanes.count; i++)
			seeds[count++] =
				mt19937_seed_of(lanes.words[i], first_number + 2 * SIGNATURE_BITS);
		if (count >= LANE_COUNT) {
			if (visit(context, seeds, count))
				return true;
			count = 0;
		}
	}
	return visit(context, seeds, count);
}
