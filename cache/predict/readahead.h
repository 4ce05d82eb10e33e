/* Predicts that a large file which is being read from front to back will be read on. */
#pragma once

#include "cache/predict/predictor.h"

struct predictor *readahead_predictor_new(struct index *index);
