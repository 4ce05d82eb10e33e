/* Predicts that a process which retraces an earlier pass, in whatever order, will go on with it. */
#pragma once

#include "cache/predict/predictor.h"

/* NULL if it would need more than @limit_bytes. */
struct predictor *repeat_predictor_new(struct index *index, uint64_t limit_bytes);
