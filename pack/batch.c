#include "pack/batch.h"

#include <string.h>

/* Reading one member means unpacking its whole fragment, so fragments stay small. */
#define FRAGMENT_BYTES (16 * KIB)

/*
 * Nothing grows by being stored, so the output never overtakes the input, and a batch of raw
 * files is not copied at all.
 */
struct encoder {
	struct batch *batch;
	struct compressor *compressor;
	struct encoded_batch *encoded;

	size_t fragment_bytes;
	size_t member_count;
	uint16_t members[BATCH_FILES]; /* their blocks */
	uint8_t fragment[FRAGMENT_BYTES];
};

static struct stored_block emit(struct encoder *encoder, enum codec codec, const uint8_t *data,
                                size_t length)
{
	uint8_t *output = encoder->batch->buffer + encoder->encoded->bytes;
	struct stored_block block = {
		.offset = encoder->encoded->bytes,
		.checksum = XXH3_64bits(data, length),
		.stored_bytes = length,
		.codec = codec,
	};

	if (output != data)
		memmove(output, data, length);
	encoder->encoded->bytes += length;
	return block;
}

/* If the members do not shrink together either, each becomes a raw block of its own. */
static int close_fragment(struct encoder *encoder)
{
	struct stored_block fragment = {0};
	const uint8_t *packed;

	if (encoder->member_count == 0)
		return 0;

	int packed_bytes = compressor_pack(encoder->compressor, encoder->fragment,
	                                   encoder->fragment_bytes, &packed);

	if (packed_bytes < 0)
		return packed_bytes;
	if (packed_bytes > 0)
		fragment = emit(encoder, CODEC_ZSTD, packed, packed_bytes);
	for (size_t i = 0; i < encoder->member_count; i++) {
		struct stored_block *member = &encoder->encoded->blocks[encoder->members[i]];

		fragment.skip_bytes = member->skip_bytes;
		*member = packed_bytes
		                  ? fragment
		                  : emit(encoder, CODEC_RAW, encoder->fragment + member->skip_bytes,
		                         member->stored_bytes);
	}
	encoder->member_count = encoder->fragment_bytes = 0;
	return 0;
}

static int add_to_fragment(struct encoder *encoder, const uint8_t *data, size_t length,
                           struct stored_block *block)
{
	int result =
		encoder->fragment_bytes + length > FRAGMENT_BYTES ? close_fragment(encoder) : 0;

	if (result < 0)
		return result;
	*block = (struct stored_block){.skip_bytes = encoder->fragment_bytes,
	                               .stored_bytes = length};
	memcpy(encoder->fragment + encoder->fragment_bytes, data, length);
	encoder->fragment_bytes += length;
	encoder->members[encoder->member_count++] = block - encoder->encoded->blocks;
	return 0;
}

static bool is_all_zeros(const uint8_t *data, size_t length)
{
	return data[0] == 0 && memcmp(data, data + 1, length - 1) == 0;
}

static int encode_block(struct encoder *encoder, const uint8_t *data, size_t length, bool tiny_file)
{
	struct stored_block *block = &encoder->encoded->blocks[encoder->encoded->block_count++];
	const uint8_t *packed = NULL;
	int packed_bytes = 0;

	if (is_all_zeros(data, length)) {
		*block = (struct stored_block){.offset = encoder->encoded->bytes,
		                               .codec = CODEC_HOLE};
		return 0;
	}
	if (compressor_would_try(encoder->compressor, data, length)) {
		if (tiny_file)
			return add_to_fragment(encoder, data, length, block);
		packed_bytes = compressor_pack(encoder->compressor, data, length, &packed);
		if (packed_bytes < 0)
			return packed_bytes;
	}
	*block = packed_bytes ? emit(encoder, CODEC_ZSTD, packed, packed_bytes)
	                      : emit(encoder, CODEC_RAW, data, length);
	return 0;
}

int batch_encode(struct batch *batch, struct compressor *compressor, struct encoded_batch *encoded)
{
	struct encoder encoder = {.batch = batch, .compressor = compressor, .encoded = encoded};
	int result = 0;

	encoded->bytes = encoded->block_count = 0;
	for (size_t i = 0; i < batch->file_count && result == 0; i++) {
		const struct batch_file *file = &batch->files[i];
		bool tiny = file->starts && file->ends && file->bytes < TINY_FILE_BYTES;

		if (file->original != file->data)
			continue;
		for (size_t done = 0; done < file->bytes && result == 0; done += BLOCK_BYTES)
			result = encode_block(&encoder, batch->buffer + file->offset + done,
			                      MIN(file->bytes - done, BLOCK_BYTES), tiny);
	}
	return result < 0 ? result : close_fragment(&encoder);
}
