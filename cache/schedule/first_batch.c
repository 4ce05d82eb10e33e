#include "cache/schedule/first_batch.h"

#include "base/clock.h"
#include "base/macros.h"

#define LONG_STREAM_S 60

/* The batch size is unknown: allow the power of two that costs about a tenth of the stream. */
void first_batch_begin(struct first_batch *batch, const struct storage_profile *storage,
                       uint64_t stream_bytes)
{
	double stream_ns = (double)stream_bytes / (double)storage->bytes_per_s * NS_PER_S;
	double reads = stream_ns / 10 / (double)storage_profile_seek_ns(storage);

	batch->stream_is_long = batch->image_bytes / storage->bytes_per_s >= LONG_STREAM_S;
	if (batch->allowance)
		return;
	batch->allowance = stream_ns < 1.5 * NS_PER_S ? 1 : 64;
	while (batch->allowance > 1 && batch->allowance < 1024 && 2 * batch->allowance <= reads)
		batch->allowance *= 2;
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

static struct leader *leader_under(struct first_batch *batch, uint32_t parent)
{
	const size_t count = ARRAY_SIZE(batch->by_parent);

	for (size_t i = 0; i < MIN(batch->parents_seen, count); i++)
		if (batch->by_parent[i].reader.parent == parent)
			return &batch->by_parent[i];

	struct leader *oldest = &batch->by_parent[batch->parents_seen++ % count];

	*oldest = (struct leader){.reader.parent = parent};
	return oldest;
}

void first_batch_note_miss(struct first_batch *batch, struct requester reader)
{
	if (counts_for(&batch->first, reader, batch->allowance))
		batch->expected_until_ns = 0;
	counts_for(leader_under(batch, reader.parent), reader, batch->allowance);
}

bool first_batch_is_running(const struct first_batch *batch)
{
	return !is_spent(&batch->first, batch->allowance);
}

void first_batch_note_served(struct first_batch *batch, uint32_t process, uint64_t until_ns)
{
	if (process == batch->first.reader.process && batch->first.reads < batch->allowance &&
	    first_batch_is_running(batch))
		batch->expected_until_ns = until_ns;
}

static bool leads(const struct leader *leader, struct requester reader, unsigned allowance)
{
	return leader->reader.process == reader.process && !is_spent(leader, allowance);
}

bool first_batch_includes(const struct first_batch *batch, struct requester reader)
{
	size_t count = MIN(batch->parents_seen, ARRAY_SIZE(batch->by_parent));

	for (size_t i = 0; batch->stream_is_long && i < count; i++)
		if (leads(&batch->by_parent[i], reader, batch->allowance))
			return true;
	return leads(&batch->first, reader, batch->allowance);
}
