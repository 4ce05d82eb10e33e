/* The inner loops of the seed search, which work on many generators side by side. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define LANE_COUNT 2048
#define LANE_GROUP 8 /* the loops may touch the lanes up to the next multiple of this */

/* Each lane holds one word of a generator's seeded state. */
struct lanes {
	_Alignas(32) uint32_t words[LANE_COUNT + LANE_GROUP];
	uint32_t gap[512]; /* whole pages apart, the two arrays would stall each other */
	uint32_t signatures[LANE_COUNT + LANE_GROUP]; /* a one, then the bits so far */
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

extern const struct lane_loops portable_lane_loops;

/* The fastest that this processor can run. */
const struct lane_loops *lane_loops_best(void);
