#include "image/block.h"

#include <pthread.h>
#include <xxhash.h>
#include <zstd.h>

#include "image/squashfuse.h"

bool block_is_intact(const struct index *index, const struct block *block, const void *stored)
{
	return block->codec == CODEC_HOLE || !index_summary(index)->has_checksums ||
	       XXH3_64bits(stored, block->stored_bytes) == block->checksum;
}

static pthread_key_t context_key;

static void free_context(void *context)
{
	ZSTD_freeDCtx(context);
}

static void create_context_key(void)
{
	pthread_key_create(&context_key, free_context);
}

/* Each thread keeps its context: making one costs as much as unpacking a small block. */
static int unpack_zstd(const struct block *block, const void *stored, void *unpacked)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, create_context_key);
	ZSTD_DCtx *context = pthread_getspecific(context_key);

	if (!context) {
		context = ZSTD_createDCtx();
		if (!context || pthread_setspecific(context_key, context) != 0) {
			ZSTD_freeDCtx(context);
			return -EIO;
		}
	}

	size_t length = ZSTD_decompressDCtx(context, unpacked, MAX_UNPACKED_BYTES, stored,
	                                    block->stored_bytes);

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
