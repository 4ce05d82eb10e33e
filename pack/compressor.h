/* zstd, and the judgement of where it pays. A compressor serves one thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <zstd.h>

#include "image/format.h"

#define DEFAULT_LEVEL 3
#define MAX_LEVEL 22

struct compression {
	enum {
		COMPRESS_AUTO, /* where a glance promises a gain, and it is a real one */
		COMPRESS_NONE,
		COMPRESS_ZSTD, /* wherever it saves a byte */
	} mode;
	int level;
};

/* Set @compression, and leave the rest zero. */
struct compressor {
	struct compression compression;
	ZSTD_CCtx *context;
	uint8_t packed[ZSTD_COMPRESSBOUND(BLOCK_BYTES)];
};

void compressor_release(struct compressor *compressor);

/* Takes a microsecond or two, whatever the length. */
bool compressor_would_try(const struct compressor *compressor, const uint8_t *data, size_t length);

/*
 * Compresses up to BLOCK_BYTES into *@packed, which lasts until the next call. Returns the packed
 * length, 0 if the bytes are better left raw, or -ENOMEM.
 */
int compressor_pack(struct compressor *compressor, const uint8_t *data, size_t length,
                    const uint8_t **packed);
