/* Where a new image goes: a file or an S3 upload. Nothing has its name until sink_commit(). */
#pragma once

#include <stdatomic.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "store/options.h"

/* The first member of each kind's own struct. */
struct sink {
	int (*append)(struct sink *sink, const void *data, size_t length, struct error *error);
	int (*commit)(struct sink *sink, const void *head, size_t length, struct error *error);
	void (*close)(struct sink *sink);
};

struct sink_options {
	bool replace;
	uint64_t expected_bytes; /* an upper estimate, to size an upload's parts */
	bool may_be_larger;      /* it is only a guess, or 0 */
	/* Once this is set, an upload stops waiting for its server. May be NULL. */
	const atomic_int *interrupted;
	struct store_options store;
};

int sink_open(const char *location, const struct sink_options *options, struct sink **out,
              struct error *error);

/* One thread at a time. */
static inline int sink_append(struct sink *sink, const void *data, size_t length,
                              struct error *error)
{
	return sink->append(sink, data, length, error);
}

/* Overwrites the start of the image with @head, at most 4 KiB, and gives the image its name. */
static inline int sink_commit(struct sink *sink, const void *head, size_t length,
                              struct error *error)
{
	return sink->commit(sink, head, length, error);
}

/* Discards an image that was not committed. */
static inline void sink_close(struct sink *sink)
{
	if (sink)
		sink->close(sink);
}
DEFINE_AUTO(sink, sink_close);
