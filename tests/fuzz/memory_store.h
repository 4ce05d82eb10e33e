/* Stands in for store/, without threads: every location is the bytes given here. */
#pragma once

#include "store/store.h"

void memory_store_set(const uint8_t *data, size_t size);
