#include "cache/predict/shuffle/lanes.h"

#ifdef __x86_64__

#include <immintrin.h>
#include <pthread.h>

#define VECTOR_LANES 8
#define TARGET __attribute__((target("avx2,popcnt")))
#include "cache/predict/shuffle/lanes_body.h"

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

TARGET static void keep(struct lanes *lanes, const uint32_t *wanted, unsigned bits)
{
	size_t count = lanes->count, kept = 0;
	__m256i bitmap;

	if (bits > REGISTER_BITS) {
		keep_one_by_one(lanes, wanted, bits);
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

const struct lane_loops *lane_loops_avx2(void)
{
	static const struct lane_loops loops = {fill, fill_pairs, advance,
	                                        sign, keep,       REGISTER_BITS};
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, make_packings);
	return __builtin_cpu_supports("avx2") ? &loops : NULL;
}

#else

const struct lane_loops *lane_loops_avx2(void)
{
	return NULL;
}

#endif
