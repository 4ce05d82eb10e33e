/*
 * Recovers the order of a PyTorch DataLoader from its first opens, by finding the sampler's seed.
 * Its orders are named "shuffle" and "distributed". docs/inference.md explains the method.
 */
#pragma once

#include "cache/predict/predictor.h"

/* It seeks no further orders while it holds more than @limit_bytes. NULL without memory. */
struct predictor *shuffle_predictor_new(struct index *index, uint64_t limit_bytes);
