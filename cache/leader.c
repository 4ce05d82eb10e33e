#include "cache/leader.h"

#include "base/clock.h"

/* The batch size is unknown: allow the power of two that costs about a tenth of the stream. */
void leader_allow_batch(struct leader *leader, const struct storage_profile *storage,
                        uint64_t stream_bytes)
{
	double stream_ns = (double)stream_bytes / (double)storage->bytes_per_s * NS_PER_S;
	double reads = stream_ns / 10 / (double)storage_profile_seek_ns(storage);

	if (leader->allowance)
		return;
	leader->allowance = stream_ns < 1.5 * NS_PER_S ? 1 : 64;
	while (leader->allowance > 1 && leader->allowance < 1024 && 2 * leader->allowance <= reads)
		leader->allowance *= 2;
}

/* A DataLoader's first batch comes from its first worker, which has the lowest pid. */
void leader_note_miss(struct leader *leader, uint32_t process)
{
	if (leader->allowance && leader->reads > leader->allowance)
		return;
	if (process != leader->process) {
		if (process > leader->process && leader->reads && ++leader->reads_by_others < 8)
			return;
		leader->process = process;
		leader->reads = 0;
	}
	leader->reads++;
	leader->reads_by_others = 0;
	leader->expected_until_ns = 0;
}

void leader_note_served(struct leader *leader, uint32_t process, uint64_t until_ns)
{
	if (process == leader->process && leader->reads < leader->allowance)
		leader->expected_until_ns = until_ns;
}
