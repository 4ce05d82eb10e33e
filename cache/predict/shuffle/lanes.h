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

/* One value of an output, and up to LANE_COUNT values of the output 227 later. */
struct lane_pairs {
	uint32_t early;
	uint32_t first_late, late_step, count;
};

struct lane_loops {
	/*
	 * Both fill the lanes with guesses at the word at place @number, and go on to the next
	 * place for a signature's first bit. One guesses the LANE_COUNT words from @first on, and
	 * the other the words that would give @pairs, if the early one is output @number - 228.
	 */
	void (*fill)(struct lanes *lanes, uint32_t number, uint32_t first);
	void (*fill_pairs)(struct lanes *lanes, uint32_t number, struct lane_pairs pairs);
	/* Takes the words from place @number to place @number + @steps. */
	void (*advance)(struct lanes *lanes, uint32_t number, unsigned steps);
	/* The same for two steps a bit, appending @bits bits to the signatures. */
	void (*sign)(struct lanes *lanes, uint32_t number, unsigned bits);
	/* Keeps the lanes whose signature, of @bits bits, is set in the bitmap @wanted. */
	void (*keep)(struct lanes *lanes, const uint32_t *wanted, unsigned bits);
	/* Up to this many bits, keep() works on whole vectors. */
	unsigned register_bits;
};

/* The last two give NULL on a processor that cannot run them. */
const struct lane_loops *lane_loops_portable(void);
const struct lane_loops *lane_loops_avx2(void);
const struct lane_loops *lane_loops_avx512(void);

const struct lane_loops *lane_loops_best(void);
