#include "cache/predict/runs.h"

static uint64_t step_length(enum sequence_kind kind, const struct named_file *from,
                            const struct named_file *to)
{
	uint64_t length = sequence_place(kind, to) - sequence_place(kind, from);

	return sequence_joins(kind, from, to) && length <= LONGEST_STEP ? length : 0;
}

static void run_extend(struct run *run, const struct named_file *file)
{
	for (int kind = 0; kind < SEQUENCE_KINDS; kind++) {
		uint64_t length = step_length(kind, &run->last, file);

		/* In a small folder a shuffle makes short steps too, but seldom equal ones. */
		run->steps[kind].is_even = length == run->steps[kind].length;
		if (!length || (!run->steps[kind].is_even && length > 4))
			run->steps[kind].count = 0;
		run->steps[kind].count += length > 0;
		run->steps[kind].length = length;
	}
	run->last = *file;
}

struct run *runs_add(struct runs *runs, const struct named_file *file)
{
	struct run *found = NULL, *oldest = runs->slots;
	uint64_t shortest = UINT64_MAX;

	for (struct run *run = runs->slots; run < runs->slots + RUNS_PER_PROCESS; run++) {
		if (run->used_at && run->last.node.number == file->node.number)
			return NULL;
		for (int kind = 0; run->used_at && kind < SEQUENCE_KINDS; kind++) {
			uint64_t length = step_length(kind, &run->last, file);

			if (length && length < shortest) {
				shortest = length;
				found = run;
			}
		}
		if (run->used_at < oldest->used_at)
			oldest = run;
	}

	runs->opens++;
	if (found) {
		run_extend(found, file);
	} else {
		found = oldest;
		*found = (struct run){.last = *file, .began_at = runs->opens};
		for (int kind = 0; kind < SEQUENCE_KINDS; kind++)
			found->steps[kind].first_place = sequence_place(kind, file);
	}
	found->used_at = runs->opens;
	return found;
}

enum sequence_kind run_kind(const struct run *run)
{
	return run->steps[BY_NUMBER].count > run->steps[BY_PATH].count ? BY_NUMBER : BY_PATH;
}

bool runs_alternate(const struct runs *runs, const struct run *run, bool in_same_type)
{
	for (const struct run *other = runs->slots; other < runs->slots + RUNS_PER_PROCESS; other++)
		if (other != run && other->used_at > run->began_at &&
		    (!in_same_type || sequence_joins(BY_PATH, &other->last, &run->last)))
			return true;
	return false;
}
