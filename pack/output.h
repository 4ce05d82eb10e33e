/* The image as far as it is written. One thread at a time. */
#pragma once

#include "store/sink.h"

struct output {
	struct sink *sink;
	uint64_t bytes;
};

static inline int output_append(struct output *output, const void *data, size_t length,
                                struct error *error)
{
	output->bytes += length;
	return length ? sink_append(output->sink, data, length, error) : 0;
}
