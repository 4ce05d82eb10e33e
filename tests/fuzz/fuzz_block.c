/* An input is a codec, a skip and a length, and then the stored bytes. */
#include "image/block.h"
#include "tests/fuzz/fuzz.h"

struct header {
	uint8_t codec;
	le24 skip_bytes;
	le16 bytes_less_one;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static uint8_t unpacked[MAX_UNPACKED_BYTES];
	const struct header *header = (const void *)data;

	if (size <= sizeof(*header))
		return -1;

	struct block block = {
		.codec = header->codec,
		.skip_bytes = le24_get(header->skip_bytes),
		.bytes = le16_get(header->bytes_less_one) + 1,
		.stored_bytes = size - sizeof(*header),
	};
	int length = block_unpack(&block, header + 1, unpacked);

	CHECK(length == -EIO ||
	      (length <= MAX_UNPACKED_BYTES && block.skip_bytes + block.bytes <= (uint32_t)length));
	return 0;
}
