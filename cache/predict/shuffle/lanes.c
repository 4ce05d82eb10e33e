#include "cache/predict/shuffle/lanes.h"

#define VECTOR_LANES 4
#define TARGET
#include "cache/predict/shuffle/lanes_body.h"

const struct lane_loops *lane_loops_portable(void)
{
	static const struct lane_loops loops = {fill, fill_pairs,      advance,
	                                        sign, keep_one_by_one, 0};

	return &loops;
}

const struct lane_loops *lane_loops_best(void)
{
	const struct lane_loops *loops = lane_loops_avx512();

	loops = loops ? loops : lane_loops_avx2();
	return loops ? loops : lane_loops_portable();
}
