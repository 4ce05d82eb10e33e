#include "pack/copies.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"

void copies_init(struct copies *copies)
{
	/* Files can be made to collide under a seed that is known. This one leaves no trace. */
	*copies = (struct copies){.seed = clock_now_ns() ^ (uintptr_t)copies << 16};
}

void copies_release(struct copies *copies)
{
	free(copies->digests.items);
	lookup_clear(&copies->originals);
}

XXH128_hash_t copies_digest(const struct copies *copies, const void *data, size_t length)
{
	return XXH3_128bits_withSeed(data, length, copies->seed);
}

XXH128_hash_t copies_chain(const struct copies *copies, XXH128_hash_t so_far, XXH128_hash_t part)
{
	XXH128_hash_t both[] = {so_far, part};

	return XXH3_128bits_withSeed(both, sizeof(both), ~copies->seed);
}

static uint64_t hash_of_file(const void *context, uint32_t file)
{
	return ((const struct copies *)context)->digests.items[file].low64;
}

bool copies_find(const struct copies *copies, XXH128_hash_t digest, uint32_t *original)
{
	for (size_t step = 0; lookup_next(&copies->originals, digest.low64, &step, original);)
		if (XXH128_isEqual(copies->digests.items[*original], digest))
			return true;
	return false;
}

int copies_add(struct copies *copies, XXH128_hash_t digest, uint32_t *original)
{
	if (array_push(&copies->digests, digest) < 0)
		return -ENOMEM;
	if (copies_find(copies, digest, original))
		return 0;
	*original = copies->digests.count - 1;
	return lookup_add(&copies->originals, *original, hash_of_file, copies);
}
