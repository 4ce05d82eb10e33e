#include "pack/compressor.h"

#include <errno.h>
#include <string.h>

#include "base/macros.h"

/* Every reader pays to unpack a block, every epoch. A smaller saving is not worth that. */
#define WORTHWHILE_PERCENT 10

#define SAMPLE_RUNS 32
#define SAMPLE_RUN_BYTES 32
/* Too few to judge. Labels and captions are this short, and shrink beside their neighbours. */
#define FEW_BYTES 64
#define REPEAT_BYTES 8

void compressor_release(struct compressor *compressor)
{
	ZSTD_freeCCtx(compressor->context);
}

/*
 * In JPEG, PNG and the like, two bytes are equal about one time in 256. Twice that means that an
 * eighth of the bits may be redundant.
 */
static bool has_favourite_bytes(const uint8_t *data, size_t length)
{
	size_t step = MAX(length / SAMPLE_RUNS, SAMPLE_RUN_BYTES);
	uint16_t seen[256] = {0};
	size_t count = 0, equal_pairs = 0;

	for (size_t start = 0; start < length; start += step) {
		size_t end = MIN(start + SAMPLE_RUN_BYTES, length);

		for (size_t i = start; i < end; i++)
			equal_pairs += seen[data[i]]++;
		count += end - start;
	}
	return 256 * equal_pairs > count * (count - 1);
}

/* Evenly spread bytes still shrink if they come round again: do those in the middle? */
static bool repeats_itself(const uint8_t *data, size_t length)
{
	const uint8_t *middle = data + length / 2;

	for (const uint8_t *at = data; (at = memchr(at, *middle, middle - at)); at++)
		if (memcmp(at, middle, REPEAT_BYTES) == 0)
			return true;
	return false;
}

bool compressor_would_try(const struct compressor *compressor, const uint8_t *data, size_t length)
{
	if (compressor->compression.mode != COMPRESS_AUTO)
		return compressor->compression.mode == COMPRESS_ZSTD;
	return length < FEW_BYTES || has_favourite_bytes(data, length) ||
	       repeats_itself(data, length);
}

int compressor_pack(struct compressor *compressor, const uint8_t *data, size_t length,
                    const uint8_t **packed)
{
	if (!compressor->context && !(compressor->context = ZSTD_createCCtx()))
		return -ENOMEM;

	bool choosy = compressor->compression.mode == COMPRESS_AUTO;
	size_t limit = choosy ? length - length * WORTHWHILE_PERCENT / 100 : length;
	size_t bytes = ZSTD_compressCCtx(compressor->context, compressor->packed,
	                                 sizeof(compressor->packed), data, length,
	                                 compressor->compression.level);

	*packed = compressor->packed;
	if (ZSTD_isError(bytes))
		return -ENOMEM;
	return bytes < limit ? (int)bytes : 0;
}
