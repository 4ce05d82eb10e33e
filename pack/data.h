/*
 * Stores the bytes of files in the order in which they are added, on several threads. What is
 * stored depends on that order and on the bytes alone. One thread may call.
 */
#pragma once

#include "pack/packer.h"

/* The packer's output and catalog are the threads' until data_finish(). */
int data_open(struct packer *packer, unsigned threads, struct data **out, struct error *error);

/*
 * Adds a file that is not empty, and gives @inode its number in the catalog. Each byte is asked for
 * once, in order. A failure may be that of an earlier file.
 */
int data_add(struct data *data, uint32_t inode, const struct data_reader *reader,
             struct error *error);

/* The same for a file that the sources have. Its bytes count as progress. */
int data_add_source(struct data *data, uint32_t inode, struct error *error);

/* Returns once every file that was added is in the output and the catalog. */
int data_finish(struct data *data, struct error *error);

void data_close(struct data *data);
DEFINE_AUTO(data, data_close);
