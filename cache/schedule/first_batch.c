#include "cache/schedule/first_batch.h"

#include "base/clock.h"
#include "base/macros.h"

#define LONG_STREAM_S 60

/* The batch size is unknown: allow the power of two that costs about a tenth of the stream. */
void first_batch_begin(struct first_batch *batch, uint64_t stream_bytes)
{
	const struct storage_profile *storage = batch->storage;
	double stream_ns = (double)stream_bytes / (double)storage->bytes_per_s * NS_PER_S;
	double reads = stream_ns / 10 / (double)storage_profile_seek_ns(storage);

	batch->stream_is_long = batch->image_bytes / storage->bytes_per_s >= LONG_STREAM_S;
	if (batch->allowance)
		return;
	batch->allowance = stream_ns < 1.5 * NS_PER_S ? 1 : 64;
	while (batch->allowance > 1 && batch->allowance < 1024 && 2 * batch->allowance <= reads)
		batch->allowance *= 2;
}

static bool has_used_up(const struct first_worker *worker, unsigned allowance)
{
	return worker->reads > allowance || worker->reads_in_all > 2 * allowance;
}

/* A DataLoader's first batch comes from its first worker, which has the lowest pid. */
static bool counts_for(struct first_worker *worker, struct requester reader, unsigned allowance)
{
	if (allowance && has_used_up(worker, allowance))
		return false;
	if (reader.process != worker->reader.process) {
		bool is_later = reader.process > worker->reader.process && worker->reads;

		if (is_later && ++worker->reads_by_others < 8)
			return false;
		worker->reads = 0;
		worker->reader = reader;
	}
	worker->reads_in_all += allowance != 0;
	worker->reads++;
	worker->reads_by_others = 0;
	return true;
}

static struct first_worker *worker_under(struct first_batch *batch, uint32_t parent)
{
	const size_t count = ARRAY_SIZE(batch->by_parent);

	for (size_t i = 0; i < MIN(batch->parents_seen, count); i++)
		if (batch->by_parent[i].reader.parent == parent)
			return &batch->by_parent[i];

	struct first_worker *oldest = &batch->by_parent[batch->parents_seen++ % count];

	*oldest = (struct first_worker){.reader.parent = parent};
	return oldest;
}

void first_batch_note_miss(struct first_batch *batch, struct requester reader)
{
	if (counts_for(&batch->first, reader, batch->allowance))
		batch->expected_until_ns = 0;
	counts_for(worker_under(batch, reader.parent), reader, batch->allowance);
}

bool first_batch_is_running(const struct first_batch *batch)
{
	return !has_used_up(&batch->first, batch->allowance);
}

void first_batch_note_served(struct first_batch *batch, uint32_t process, uint64_t now_ns)
{
	if (process == batch->first.reader.process && batch->first.reads < batch->allowance &&
	    first_batch_is_running(batch))
		batch->expected_until_ns = now_ns + storage_profile_seek_ns(batch->storage);
}

static bool is_served_first(const struct first_worker *worker, struct requester reader,
                            unsigned allowance)
{
	return worker->reader.process == reader.process && !has_used_up(worker, allowance);
}

bool first_batch_includes(const struct first_batch *batch, struct requester reader)
{
	size_t count = MIN(batch->parents_seen, ARRAY_SIZE(batch->by_parent));

	for (size_t i = 0; batch->stream_is_long && i < count; i++)
		if (is_served_first(&batch->by_parent[i], reader, batch->allowance))
			return true;
	return is_served_first(&batch->first, reader, batch->allowance);
}
