/*
 * Stores the bytes of files in the order in which they are added, on several threads. What is
 * stored depends on that order and on the bytes alone. One thread may call.
 */
#pragma once

#include "pack/catalog.h"
#include "pack/output.h"

/* A larger file is stored in parts, and is known for a copy only if it can be read twice. */
#define SMALL_FILE_BYTES BATCH_BYTES

struct data;

struct data_options {
	struct output *output; /* this and the catalog are the threads' until data_finish() */
	struct catalog *catalog;
	struct compression compression;
	unsigned threads;

	/* Reads a whole file for data_add_deferred(). Several threads call it at once. */
	int (*load)(void *context, uint32_t key, void *buffer, struct error *error);
	void *context;
};

struct data_reader {
	int (*read)(void *context, uint64_t offset, void *buffer, size_t length,
	            struct error *error);
	void *context;
	bool can_rewind; /* if not, each byte is asked for once, in order */
};

int data_open(const struct data_options *options, struct data **out, struct error *error);

/*
 * Each adds a file that is not empty, and gives its @number in the catalog. A failure may be that
 * of an earlier file. A deferred file is small, and is read later by one of the threads.
 */
int data_add(struct data *data, uint64_t size, const struct data_reader *reader, uint32_t *number,
             struct error *error);
int data_add_deferred(struct data *data, uint64_t size, uint32_t key, uint32_t *number,
                      struct error *error);

/* Returns once every file that was added is in the output and the catalog. */
int data_finish(struct data *data, struct error *error);

void data_close(struct data *data);
