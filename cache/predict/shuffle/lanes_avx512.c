#include "cache/predict/shuffle/lanes.h"

#ifdef __x86_64__

#include <immintrin.h>

#define VECTOR_LANES 16
#define TARGET __attribute__((target("avx512f,popcnt")))
#include "cache/predict/shuffle/lanes_body.h"

#define REGISTER_BITS 10 /* the bitmap for signatures this short fits in two registers */

TARGET static void keep(struct lanes *lanes, const uint32_t *wanted, unsigned bits)
{
	const uint32_t *bitmap = wanted + (bits == REGISTER_BITS ? 2 * VECTOR_LANES : 0);
	__m512i low = _mm512_loadu_si512(bitmap), high = _mm512_loadu_si512(bitmap + VECTOR_LANES);
	size_t count = lanes->count, kept = 0;

	if (bits > REGISTER_BITS) {
		keep_one_by_one(lanes, wanted, bits);
		return;
	}
	for (size_t i = 0; i < count; i += VECTOR_LANES) {
		__m512i signatures = _mm512_load_si512(&lanes->signatures[i]);
		__m512i words = _mm512_load_si512(&lanes->words[i]);
		__m512i found =
			_mm512_permutex2var_epi32(low, _mm512_srli_epi32(signatures, 5), high);
		__mmask16 set = _mm512_test_epi32_mask(_mm512_rorv_epi32(found, signatures),
		                                       _mm512_set1_epi32(1));

		if (count - i < VECTOR_LANES)
			set &= (1U << (count - i)) - 1;
		_mm512_storeu_si512(&lanes->words[kept], _mm512_maskz_compress_epi32(set, words));
		_mm512_storeu_si512(&lanes->signatures[kept],
		                    _mm512_maskz_compress_epi32(set, signatures));
		kept += __builtin_popcount(set);
	}
	lanes->count = kept;
}

const struct lane_loops *lane_loops_avx512(void)
{
	static const struct lane_loops loops = {fill, fill_pairs, advance,
	                                        sign, keep,       REGISTER_BITS};

	return __builtin_cpu_supports("avx512f") ? &loops : NULL;
}

#else

const struct lane_loops *lane_loops_avx512(void)
{
	return NULL;
}

#endif
