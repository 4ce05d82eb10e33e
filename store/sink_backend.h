/* What the kinds of sink have in common. Only store/ includes this. */
#pragma once

#include "store/sink.h"

/* The first member of each kind's own struct. */
struct sink {
	int (*append)(struct sink *sink, const void *data, size_t length, struct error *error);
	int (*commit)(struct sink *sink, const void *head, size_t length, struct error *error);
	void (*close)(struct sink *sink);
};

/* Says that @name is taken, and yields -EEXIST. */
int sink_refuse_existing(const char *name, struct error *error);

int file_sink_open(const char *path, const struct sink_options *options, struct sink **out,
                   struct error *error);
int s3_sink_open(const char *url, const struct sink_options *options, struct sink **out,
                 struct error *error);
