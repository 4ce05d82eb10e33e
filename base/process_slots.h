/* Gives each process that reads a place in a fixed table. Those that have ended make way. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define PROCESS_SLOTS 256

/* All zeros is ready for use. */
struct process_slots {
	uint32_t processes[PROCESS_SLOTS];
	uint64_t used_at[PROCESS_SLOTS];
	uint64_t uses;
};

/* The place of @process, which may have been another's until now. */
size_t process_slots_take(struct process_slots *slots, uint32_t process);
