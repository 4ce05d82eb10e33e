#include "base/process_slots.h"

#define SLOTS_TRIED 16

size_t process_slots_take(struct process_slots *slots, uint32_t process)
{
	size_t best = process % PROCESS_SLOTS;

	for (size_t i = 1; i < SLOTS_TRIED && slots->processes[best] != process; i++) {
		size_t at = (process + i) % PROCESS_SLOTS;

		if (slots->processes[at] == process || slots->used_at[at] < slots->used_at[best])
			best = at;
	}
	slots->processes[best] = process;
	slots->used_at[best] = ++slots->uses;
	return best;
}
