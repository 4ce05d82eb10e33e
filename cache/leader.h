/*
 * A long stream or lap would keep the user from seeing training start. So one batch is read first,
 * seek by seek, for the worker that makes it: the leader.
 */
#pragma once

#include "cache/storage_profile.h"

/* All zeros is ready for use. */
struct leader {
	uint32_t process;
	unsigned reads;
	unsigned allowance;
	unsigned reads_by_others;
	/* Its next read follows at once, and any other request in between would cost two seeks. */
	uint64_t expected_until_ns;
};

/* A stream of @stream_bytes begins. Only a mount's first one makes way for a batch. */
void leader_allow_batch(struct leader *leader, const struct storage_profile *storage,
                        uint64_t stream_bytes);

void leader_note_miss(struct leader *leader, uint32_t process);
void leader_note_served(struct leader *leader, uint32_t process, uint64_t until_ns);

static inline bool leader_has_priority(const struct leader *leader)
{
	return leader->reads <= leader->allowance;
}
