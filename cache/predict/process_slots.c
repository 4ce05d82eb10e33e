#include "cache/predict/process_slots.h"

#define SEATS_TRIED 16

size_t seats_take(struct seats *seats, uint32_t process)
{
	size_t best = process % SEATS;

	for (size_t i = 1; i < SEATS_TRIED && seats->processes[best] != process; i++) {
		size_t at = (process + i) % SEATS;

		if (seats->processes[at] == process || seats->used_at[at] < seats->used_at[best])
			best = at;
	}
	seats->processes[best] = process;
	seats->used_at[best] = ++seats->uses;
	return best;
}
