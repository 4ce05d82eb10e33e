/* torch.randperm(), worked out only as far as it is asked for. Four bytes an item. */
#pragma once

#include <stdbool.h>

#include "base/list.h"
#include "cache/predict/shuffle/mt19937.h"

/* From this count on, PyTorch shuffles in another way. */
#define PERMUTATION_LIMIT 214748364
#define NO_POSITION UINT32_MAX

struct permutation;

/*
 * What @generator would draw next, or NULL without memory. Equal permutations in one @pool are
 * shared, as the ranks of a job do. With no pool it is the caller's alone.
 */
struct permutation *permutation_get(struct list *pool, const struct mt19937 *generator,
                                    uint32_t count);
struct permutation *permutation_of_seed(struct list *pool, uint32_t seed, uint32_t count);
struct permutation *permutation_share(struct permutation *permutation);
void permutation_put(struct permutation *permutation);

const struct mt19937 *permutation_origin(const struct permutation *permutation);
uint32_t permutation_at(struct permutation *permutation, uint32_t position);

/* Looks for @item from @first on, at @tries positions that are @stride apart. */
uint32_t permutation_find(struct permutation *permutation, uint32_t item, uint32_t first,
                          uint32_t stride, uint32_t tries);

/* Spends four more bytes an item, after which permutation_position() may be called. */
int permutation_invert(struct permutation *permutation);
uint32_t permutation_position(const struct permutation *permutation, uint32_t item);

/* Hands a permutation that had no pool to @pool, where it is counted. */
void permutation_join(struct permutation *permutation, struct list *pool);
uint64_t permutation_pool_bytes(struct list *pool);
