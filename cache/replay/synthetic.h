/* A made-up dataset, for sizes that no test machine holds. */
#pragma once

#include "image/index.h"

/* The index of an ImageFolder with files of one size, in path order. It has no data behind it. */
int synthetic_index(uint32_t file_count, uint64_t file_bytes, struct index **out,
                    struct error *error);

/* The node of the dataset's sample @number. */
uint32_t synthetic_node(const struct index *index, uint32_t number);

/* The first @count samples of the dataset, as `shuffle=True` orders them. NULL without memory. */
uint32_t *synthetic_shuffle(const struct index *index, uint32_t count, uint32_t seed);
