/* Offsets to visit, in the order of an arm that circles the image in one direction. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/array.h"

/* All zeros is an empty elevator. */
struct elevator {
	uint64_t arm;
	ARRAY(uint64_t) heap; /* the top bit of each tells this lap from the next */
};

void elevator_clear(struct elevator *elevator);

/* A stop that cannot be noted for lack of memory is lost, which costs only speed. */
void elevator_add(struct elevator *elevator, uint64_t offset);

/* The next stop of this lap, if there is one. */
bool elevator_peek(const struct elevator *elevator, uint64_t *offset);

/* Moves the arm to that stop and forgets it. */
void elevator_pop(struct elevator *elevator);

/* Moves the arm to @offset, before which this lap must have no stop. */
void elevator_move(struct elevator *elevator, uint64_t offset);

/* Begins the next lap. This lap must have no stop left. */
void elevator_wrap(struct elevator *elevator);
