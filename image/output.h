/* An image or an index, as far as it is written. One thread at a time. */
#pragma once

#include "base/io.h"
#include "store/sink.h"

struct output {
	struct sink *sink;
	int fd; /* without a sink: a file that starts empty */
	uint64_t bytes;
};

static inline int output_append(struct output *output, const void *data, size_t length,
                                struct error *error)
{
	output->bytes += length;
	if (output->sink)
		return length ? sink_append(output->sink, data, length, error) : 0;

	int status = io_write_at(output->fd, data, length, output->bytes - length);

	return status < 0 ? error_set(error, status, "cannot write the index") : 0;
}
