/* What libFuzzer calls in each target. scripts/fuzz builds and runs them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "tests/unit/check.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
