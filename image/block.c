#include "image/block.h"

#include <stdatomic.h>
#include <xxhash.h>
#include <zstd.h>

#include "image/squashfuse.h"

bool block_is_intact(const struct index *index, const struct block *block, const void *stored)
{
	return block->codec == CODEC_HOLE || !index_has_checksum_at(index, block->offset) ||
	       XXH3_64bits(stored, block->stored_bytes) == block->checksum;
}

/*
 * Making a context costs as much as unpacking a small block, and one for each of hundreds of
 * threads would cost tens of megabytes. So they are shared.
 */
static _Atomic(ZSTD_DCtx *) idle_contexts[16];

static ZSTD_DCtx *take_context(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(idle_contexts); i++) {
		ZSTD_DCtx *context = atomic_exchange(&idle_contexts[i], NULL);

		if (context)
			return context;
	}
	return ZSTD_createDCtx();
}

static void return_context(ZSTD_DCtx *context)
{
	for (size_t i = 0; context && i < ARRAY_SIZE(idle_contexts); i++)
		context = atomic_exchange(&idle_contexts[i], context);
	ZSTD_freeDCtx(context);
}

static int unpack_zstd(const struct block *block, const void *stored, void *unpacked)
{
	ZSTD_DCtx *context = take_context();

	if (!context)
		return -EIO;

	size_t length = ZSTD_decompressDCtx(context, unpacked, MAX_UNPACKED_BYTES, stored,
	                                    block->stored_bytes);

	return_context(context);
	return ZSTD_isError(length) ? -EIO : (int)length;
}

int block_unpack(const struct block *block, const void *stored, void *unpacked)
{
	int length = block->codec == CODEC_ZSTD
	                     ? unpack_zstd(block, stored, unpacked)
	                     : squashfuse_unpack(block->codec, stored, block->stored_bytes,
	                                         unpacked, MAX_UNPACKED_BYTES);

	return length < 0 || (uint32_t)length < block->skip_bytes + block->bytes ? -EIO : length;
}
