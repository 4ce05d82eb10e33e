/* A unit test is a program that lists its cases, or runs the one it is given. */
#pragma once

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

#define CHECK(condition)                                                                    \
	do {                                                                                \
		if (!(condition)) {                                                         \
			fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition); \
			abort();                                                            \
		}                                                                           \
	} while (0)

struct test_case {
	const char *name;
	void (*run)(void);
};

/* clang-format off */
#define CASE(function) {#function, function}
/* clang-format on */

#define TEST_MAIN(...)                                                  \
	int main(int argc, char **argv)                                 \
	{                                                               \
		static const struct test_case cases[] = {__VA_ARGS__};  \
		return test_main(cases, ARRAY_SIZE(cases), argc, argv); \
	}

static inline int test_main(const struct test_case *cases, size_t count, int argc, char **argv)
{
	for (size_t i = 0; i < count; i++) {
		if (argc < 2) {
			puts(cases[i].name);
		} else if (strcmp(argv[1], cases[i].name) == 0) {
			cases[i].run();
			return 0;
		}
	}
	return argc < 2 ? 0 : 2;
}

/* SplitMix64, for seeded tests. */
static inline uint64_t test_random(uint64_t *state)
{
	uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);

	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}
