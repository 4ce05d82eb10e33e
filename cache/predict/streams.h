/* Predicts runs through the files in path or numeric order, several at once. */
#pragma once

#include "cache/predict/predictor.h"

struct predictor *streams_predictor_new(struct index *index);
