/* The image as far as it is written. One thread at a time. */
#pragma once

#include <xxhash.h>

#include "store/sink.h"

struct output {
	struct sink *sink;
	uint64_t bytes;
	XXH3_state_t *checksum; /* takes in what is appended, unless it is NULL */
};

static inline int output_append(struct output *output, const void *data, size_t length,
                                struct error *error)
{
	output->bytes += length;
	if (output->checksum)
		XXH3_64bits_update(output->checksum, data, length);
	return length ? sink_append(output->sink, data, length, error) : 0;
}
