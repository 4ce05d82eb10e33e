/* Gives each process that reads a place in a fixed table. Those that have ended make way. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define SEATS 256

/* All zeros is ready for use. */
struct seats {
	uint32_t processes[SEATS];
	uint64_t used_at[SEATS];
	uint64_t uses;
};

/* The place of @process, which may have been another's until now. */
size_t seats_take(struct seats *seats, uint32_t process);
