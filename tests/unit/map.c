#include "base/map.h"

#include <stdbool.h>

#include "tests/unit/check.h"

static size_t released;

static void count_release(UNUSED struct map_entry *entry)
{
	released++;
}

static void agrees_with_an_array(void)
{
	static struct map_entry entries[5000];
	static bool present[5000];
	struct map map = {0};
	uint64_t seed = 1;
	size_t count = 0;

	for (int step = 0; step < 100000; step++) {
		size_t i = test_random(&seed) % ARRAY_SIZE(entries);

		CHECK(map_find(&map, i * 4096) == (present[i] ? &entries[i] : NULL));
		entries[i].key = i * 4096;
		if (present[i])
			map_remove(&map, &entries[i]);
		else
			CHECK(map_insert(&map, &entries[i]) == 0);
		count += present[i] ? -1 : 1;
		present[i] = !present[i];
	}
	map_clear(&map, count_release);
	CHECK(released == count);
}

TEST_MAIN(CASE(agrees_with_an_array))
