#include "cache/order/shuffle/lanes.h"

#include <pthread.h>

#include "base/macros.h"
#include "cache/order/shuffle/mt19937.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* These bodies are compiled once for any processor and once more for AVX2. */
#define SHARED_BODY static inline __attribute__((always_inline))
#define VECTOR_LANES 8

typedef uint32_t vector __attribute__((vector_size(4 * VECTOR_LANES), may_alias));

/* The product has the parity of these five bits of a word in its top bit. */
#define PARITY_BITS 0x01110024U
#define PARITY_MULTIPLIER 0x24008880U

SHARED_BODY void fill(struct lanes *lanes, uint32_t first)
{
	vector *words = (vector *)lanes->words, *signatures = (vector *)lanes->signatures;
	vector word = (vector){0, 1, 2, 3, 4, 5, 6, 7} + first;

	for (size_t i = 0; i < LANE_COUNT / VECTOR_LANES; i++, word += VECTOR_LANES) {
		words[i] = word;
		signatures[i] = (vector){0} + 1;
	}
	lanes->count = LANE_COUNT;
}

/* A multiplication takes ten cycles, so the inner loops go across the lanes, not along one. */
SHARED_BODY void advance(struct lanes *lanes, uint32_t number, unsigned steps)
{
	size_t count = DIVIDE_UP(lanes->count, VECTOR_LANES);
	vector *words = (vector *)lanes->words;

	for (; steps > 0; steps--) {
		number++;
		for (size_t i = 0; i < count; i++)
			words[i] = MT19937_STEP(words[i], number);
	}
}

SHARED_BODY void sign(struct lanes *lanes, uint32_t number, unsigned bits)
{
	vector *words = (vector *)lanes->words, *signatures = (vector *)lanes->signatures;
	size_t count = DIVIDE_UP(lanes->count, VECTOR_LANES);

	for (; bits > 0; bits--, number += 2) {
		for (size_t i = 0; i < count; i++) {
			vector word = words[i];
			vector following = MT19937_STEP(word, number + 1);
			vector top = word ^ (following & PARITY_BITS) * PARITY_MULTIPLIER;

			signatures[i] += signatures[i] + (top >> 31);
			words[i] = MT19937_STEP(following, number + 2);
		}
	}
}

static void keep(struct lanes *lanes, const uint32_t *wanted, UNUSED unsigned bits)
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

const struct lane_loops portable_lane_loops = {fill, advance, sign, keep};

#ifdef __x86_64__

#define AVX2 __attribute__((target("avx2,popcnt")))
#define REGISTER_BITS 8 /* the bitmap for signatures this short fits in one register */

/* For each set of lanes, their numbers packed to the front, a byte each. */
static uint64_t packings[1 << VECTOR_LANES];

static void make_packings(void)
{
	for (unsigned set = 0; set < ARRAY_SIZE(packings); set++) {
		for (int lane = VECTOR_LANES - 1; lane >= 0; lane--) {
			if (set >> lane & 1)
				packings[set] = packings[set] << 8 | lane;
		}
	}
}

AVX2 static void fill_avx2(struct lanes *lanes, uint32_t first)
{
	fill(lanes, first);
}

AVX2 static void advance_avx2(struct lanes *lanes, uint32_t number, unsigned steps)
{
	advance(lanes, number, steps);
}

AVX2 static void sign_avx2(struct lanes *lanes, uint32_t number, unsigned bits)
{
	sign(lanes, number, bits);
}

AVX2 static void keep_avx2(struct lanes *lanes, const uint32_t *wanted, unsigned bits)
{
	size_t count = lanes->count, kept = 0;
	__m256i bitmap;

	if (bits > REGISTER_BITS) {
		keep(lanes, wanted, bits);
		return;
	}
	bitmap = _mm256_loadu_si256((const __m256i *)wanted + (bits == REGISTER_BITS));
	for (size_t i = 0; i < count; i += VECTOR_LANES) {
		vector signatures = *(vector *)&lanes->signatures[i];
		__m256i words = *(__m256i *)&lanes->words[i];
		vector found =
			(vector)_mm256_permutevar8x32_epi32(bitmap, (__m256i)(signatures >> 5));
		unsigned set = _mm256_movemask_ps((__m256)(found << (~signatures & 31)));
		__m256i packing;

		if (count - i < VECTOR_LANES)
			set &= (1U << (count - i)) - 1;
		packing = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)&packings[set]));
		_mm256_storeu_si256((__m256i *)&lanes->words[kept],
		                    _mm256_permutevar8x32_epi32(words, packing));
		_mm256_storeu_si256((__m256i *)&lanes->signatures[kept],
		                    _mm256_permutevar8x32_epi32((__m256i)signatures, packing));
		kept += __builtin_popcount(set);
	}
	lanes->count = kept;
}

const struct lane_loops *lane_loops_best(void)
{
	static const struct lane_loops avx2 = {fill_avx2, advance_avx2, sign_avx2, keep_avx2};
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (!__builtin_cpu_supports("avx2"))
		return &portable_lane_loops;
	pthread_once(&once, make_packings);
	return &avx2;
}

#else

const struct lane_loops *lane_loops_best(void)
{
	return &portable_lane_loops;
}

#endif
