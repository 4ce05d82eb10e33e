/* The index that hints and traces refer to. */
#pragma once

#include "tests/unit/fake_index.h"

static inline struct index *fuzz_tree(void)
{
	static const struct fake_file files[] = {
		{"a/empty", .size = 0},      {"a/one", .size = 1000},     {"a/two", .size = 70000},
		{"link", .target = "a/two"}, {"rows", .size = 100 * MIB},
	};
	static struct index *index;

	if (!index)
		index = fake_index(files, ARRAY_SIZE(files));
	return index;
}
