/* A made-up dataset and loader, for sizes that no test machine holds. */
#pragma once

#include "cache/replay/replay.h"

/* The index of an ImageFolder with files of one size, in path order. It has no data behind it. */
int synthetic_index(uint32_t file_count, uint64_t file_bytes, struct index **out,
                    struct error *error);

/* The node of the dataset's sample @number. */
uint32_t synthetic_node(const struct index *index, uint32_t number);

struct synthetic_loader {
	uint32_t process;
	uint32_t first_worker;
	uint32_t workers; /* at least 1 */
	uint32_t batch_size;
};

/* Deals @nodes out to the workers as a DataLoader does. */
int synthetic_epoch(struct replay *replay, const struct synthetic_loader *loader,
                    const uint32_t *nodes, size_t count);

/* The first @count samples of the dataset, as `shuffle=True` orders them. NULL without memory. */
uint32_t *synthetic_shuffle(const struct index *index, uint32_t count, uint32_t seed);
