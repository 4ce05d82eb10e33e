/* Offsets to visit, in the order of an arm that circles the image in one direction. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/array.h"

/* All zeros is an empty sweep. */
struct sweep {
	uint64_t arm;
	ARRAY(uint64_t) heap; /* the top bit of each tells this lap from the next */
};

void sweep_clear(struct sweep *sweep);

/* A stop that cannot be noted for lack of memory is lost, which costs only speed. */
void sweep_add(struct sweep *sweep, uint64_t offset);

/* The next stop of this lap, if there is one. */
bool sweep_peek(const struct sweep *sweep, uint64_t *offset);

/* Moves the arm to that stop and forgets it. */
void sweep_pop(struct sweep *sweep);

/* Begins the next lap at @offset. This lap must have no stop left. */
void sweep_wrap(struct sweep *sweep, uint64_t offset);
