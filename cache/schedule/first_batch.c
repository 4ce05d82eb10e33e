#include "cache/schedule/first_batch.h"

#include "base/clock.h"
#include "base/macros.h"

#define LONG_STREAM_S 60

/* The batch size is unknown: allow the power of two that costs about a tenth of the stream. */
void leaders_allow_batch(struct leaders *leaders, const struct storage_profile *storage,
                         uint64_t stream_bytes)
{
	double stream_ns = (double)stream_bytes / (double)storage->bytes_per_s * NS_PER_S;
	double reads = stream_ns / 10 / (double)storage_profile_seek_ns(storage);

	leaders->stream_is_long = leaders->image_bytes / storage->bytes_per_s >= LONG_STREAM_S;
	if (leaders->allowance)
		return;
	leaders->allowance = stream_ns < 1.5 * NS_PER_S ? 1 : 64;
	while (leaders->allowance > 1 && leaders->allowance < 1024 &&
	       2 * leaders->allowance <= reads)
		leaders->allowance *= 2;
}

static bool is_spent(const struct leader *leader, unsigned allowance)
{
	return leader->reads > allowance || leader->reads_in_all > 2 * allowance;
}

/* A DataLoader's first batch comes from its first worker, which has the lowest pid. */
static bool counts_for(struct leader *leader, struct requester reader, unsigned allowance)
{
	if (allowance && is_spent(leader, allowance))
		return false;
	if (reader.process != leader->reader.process) {
		bool is_later = reader.process > leader->reader.process && leader->reads;

		if (is_later && ++leader->reads_by_others < 8)
			return false;
		leader->reads = 0;
		leader->reader = reader;
	}
	leader->reads_in_all += allowance != 0;
	leader->reads++;
	leader->reads_by_others = 0;
	return true;
}

static struct leader *leader_under(struct leaders *leaders, uint32_t parent)
{
	const size_t count = ARRAY_SIZE(leaders->by_parent);

	for (size_t i = 0; i < MIN(leaders->parents_seen, count); i++)
		if (leaders->by_parent[i].reader.parent == parent)
			return &leaders->by_parent[i];

	struct leader *oldest = &leaders->by_parent[leaders->parents_seen++ % count];

	*oldest = (struct leader){.reader.parent = parent};
	return oldest;
}

void leaders_note_miss(struct leaders *leaders, struct requester reader)
{
	if (counts_for(&leaders->first, reader, leaders->allowance))
		leaders->expected_until_ns = 0;
	counts_for(leader_under(leaders, reader.parent), reader, leaders->allowance);
}

bool leaders_hold_the_arm(const struct leaders *leaders)
{
	return !is_spent(&leaders->first, leaders->allowance);
}

void leaders_note_served(struct leaders *leaders, uint32_t process, uint64_t until_ns)
{
	if (process == leaders->first.reader.process && leaders->first.reads < leaders->allowance &&
	    leaders_hold_the_arm(leaders))
		leaders->expected_until_ns = until_ns;
}

static bool leads(const struct leader *leader, struct requester reader, unsigned allowance)
{
	return leader->reader.process == reader.process && !is_spent(leader, allowance);
}

bool leaders_include(const struct leaders *leaders, struct requester reader)
{
	size_t count = MIN(leaders->parents_seen, ARRAY_SIZE(leaders->by_parent));

	for (size_t i = 0; leaders->stream_is_long && i < count; i++)
		if (leads(&leaders->by_parent[i], reader, leaders->allowance))
			return true;
	return leads(&leaders->first, reader, leaders->allowance);
}
