/* The inner loops of the seed search, which work on many generators side by side. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define LANE_COUNT 2048

/* Each lane holds one word of a generator's seeded state. */
struct lanes {
	_Alignas(64) uint32_t words[LANE_COUNT];
	uint32_t gap[512];               /* whole pages apart, the arrays would stall each other */
	uint32_t signatures[LANE_COUNT]; /* a one, then the bits so far */
	size_t count;
};

struct lane_loops {
	/* Fills all lanes with consecutive words from @first on, and empty signatures. */
	void (*fill)(struct lanes *lanes, uint32_t first);
	/* Takes the words from place @number to place @number + @steps. */
	void (*advance)(struct lanes *lanes, uint32_t number, unsigned steps);
	/* The same for two steps a bit, appending @bits bits to the signatures. */
	void (*sign)(struct lanes *lanes, uint32_t number, unsigned bits);
	/* Keeps the lanes whose signature, of @bits bits, is set in the bitmap @wanted. */
	void (*keep)(struct lanes *lanes, const uint32_t *wanted, unsigned bits);
};

/* The last two give NULL on a processor that cannot run them. */
const struct lane_loops *lane_loops_portable(void);
const struct lane_loops *lane_loops_avx2(void);
const struct lane_loops *lane_loops_avx512(void);

const struct lane_loops *lane_loops_best(void);
