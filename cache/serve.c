/* Gets checked bytes to the kernel: when it asks for them, and ahead of that. */
#include <stdlib.h>

#include "base/clock.h"
#include "cache/private.h"
#include "image/block.h"

#define ABANDON_CHECK_NS (200 * NS_PER_MS)
/* The stack and request buffer of the thread that a read occupies. */
#define THREAD_BYTES (64 * KIB)

static uint8_t zeros[BLOCK_BYTES];

/* The part of a piece that a read covers. */
struct range {
	uint32_t from, to;
};

static struct range range_of(const struct piece *piece, const struct cache_read *read)
{
	return (struct range){
		.from = MAX(read->offset, piece->offset) - piece->offset,
		.to = MIN(read->offset + read->length - piece->offset, piece->block.bytes),
	};
}

/* Raw bytes are lent where they lie. Others are unpacked into @spare. */
static int lend(struct cache *cache, const struct block *block, const struct block_entry *entry,
                struct range range, uint8_t *spare, struct iovec *part)
{
	part->iov_len = range.to - range.from;
	part->iov_base = !entry                      ? zeros
	                 : block->codec == CODEC_RAW ? entry->data + range.from
	                                             : spare;
	if (!entry || block->codec == CODEC_RAW)
		return 0;
	return spare ? unpacker_copy(cache->unpacker, block, entry->data, range.from, part->iov_len,
	                             spare)
	             : -ENOMEM;
}

/* Gives -EBADMSG for damage. @intact says which blocks have passed their checksum, then and now. */
static int deliver(struct cache *cache, const struct cache_read *read, const struct demand *demand,
                   bool *intact)
{
	struct iovec parts[MAX_DEMAND_BLOCKS];
	AUTO_FREE uint8_t *spare = NULL;
	size_t done = 0;
	bool all_intact = true;

	for (unsigned i = 0; i < demand->needed; i++) {
		const struct block_entry *entry = demand->entries[i];

		intact[i] =
			intact[i] || !entry ||
			(!entry->slice && block_is_intact(cache->image->index,
		                                          &demand->pieces[i].block, entry->data));
		all_intact &= intact[i];
	}
	if (!all_intact)
		return -EBADMSG;

	for (unsigned i = 0; i < demand->needed; i++) {
		const struct piece *piece = &demand->pieces[i];

		if (!spare && demand->entries[i] && piece->block.codec != CODEC_RAW)
			spare = malloc(read->length);

		int status = lend(cache, &piece->block, demand->entries[i], range_of(piece, read),
		                  spare ? spare + done : NULL, &parts[i]);

		intact[i] = status != -EIO;
		if (status < 0)
			return intact[i] ? status : -EBADMSG;
		done += parts[i].iov_len;
	}
	read->deliver(read->context, parts, (int)demand->needed);
	return 0;
}

static int wait_for_blocks(struct cache *cache, const struct cache_read *read,
                           struct waiter *waiter, struct error *error)
{
	bool abandoned = false;

	pthread_cond_init(&waiter->served, NULL);
	list_append(&cache->waiters, &waiter->link);
	while (demand_is_waiting(&waiter->demand) && !abandoned) {
		clock_wait_until(&waiter->served, &cache->lock, clock_now_ns() + ABANDON_CHECK_NS);
		if (demand_is_waiting(&waiter->demand)) {
			pthread_mutex_unlock(&cache->lock);
			abandoned = read->is_abandoned(read->context);
			pthread_mutex_lock(&cache->lock);
		}
	}
	list_remove(&waiter->link);
	pthread_cond_destroy(&waiter->served);
	if (waiter->demand.status < 0)
		*error = cache->storage_error;
	return abandoned ? -EINTR : waiter->demand.status;
}

static void note_read(struct cache *cache, const struct cache_read *read,
                      const struct demand *demand)
{
	struct access access = demand_access(demand), open = access;

	open.kind = ACCESS_OPEN;
	if (read->implies_open && read->offset == 0)
		planning_note(cache, &open);
	planning_note(cache, &access);
	if (demand->missed)
		handoff_note_miss(&cache->handoff, &demand->pieces[0]);
}

static void note_delivery(struct cache *cache, const struct cache_read *read,
                          const struct demand *demand, const bool *intact, int status)
{
	for (unsigned i = 0; i < demand->needed; i++) {
		struct block_entry *entry = demand->entries[i];
		struct range range = range_of(&demand->pieces[i], read);

		if (!entry)
			continue;
		entry->verified = intact[i];
		entry->damaged |= !intact[i];
		if (status == 0 && read->is_cached)
			handoff_note(&cache->handoff, &demand->pieces[i], entry, range.from,
			             range.to);
	}
}

static bool meets_damaged_copy(struct block_table *blocks, const struct demand *demand)
{
	for (unsigned i = 0; i < demand->needed; i++) {
		const struct block_entry *entry =
			block_table_find(blocks, piece_key(&demand->pieces[i]));

		if (entry && entry->damaged)
			return true;
	}
	return false;
}

/* A damaged copy stays while other readers hold it, and a second attempt would find it again. */
static void outwait_damaged_copy(struct cache *cache, const struct demand *demand)
{
	uint64_t until_ns = clock_now_ns() + ABANDON_CHECK_NS;

	while (meets_damaged_copy(&cache->scheduler.blocks, demand) && clock_now_ns() < until_ns)
		clock_wait_until(&cache->fetch_ended, &cache->lock, clock_now_ns() + NS_PER_MS);
}

static int attempt_read(struct cache *cache, const struct cache_read *read, struct waiter *waiter,
                        struct error *error)
{
	struct demand *demand = &waiter->demand;
	bool intact[MAX_DEMAND_BLOCKS];

	pthread_mutex_lock(&cache->lock);
	if (demand->fresh)
		outwait_damaged_copy(cache, demand);
	cache->reading_bytes += THREAD_BYTES + read->length;
	cache->most_reading_bytes = MAX(cache->most_reading_bytes, cache->reading_bytes);
	scheduler_begin_demand(&cache->scheduler, demand, clock_now_ns());
	if (!demand->fresh)
		note_read(cache, read, demand);

	int status = demand->status;

	if (status < 0) {
		error_format(error, status, "cannot hold its blocks");
	} else if (demand->missed) {
		transfers_start(cache);
		status = wait_for_blocks(cache, read, waiter, error);
	}
	if (status == 0) {
		for (unsigned i = 0; i < demand->needed; i++)
			intact[i] = demand->entries[i] && demand->entries[i]->verified;
		pthread_mutex_unlock(&cache->lock);
		status = deliver(cache, read, demand, intact);
		if (status < 0)
			error_format(error, status == -EBADMSG ? 0 : status,
			             status == -EBADMSG ? "its data are damaged"
			                                : "cannot unpack it");
		pthread_mutex_lock(&cache->lock);
		note_delivery(cache, read, demand, intact, status);
	}
	cache->scheduler.counters.failed_reads +=
		status < 0 && status != -EINTR && (status != -EBADMSG || demand->fresh);
	scheduler_end_demand(&cache->scheduler, demand, clock_now_ns());
	cache->reading_bytes -= THREAD_BYTES + read->length;
	transfers_start(cache);
	pthread_mutex_unlock(&cache->lock);
	return status;
}

int cache_read(struct cache *cache, const struct cache_read *read, struct error *error)
{
	struct waiter waiter;
	int status = demand_look_up(&waiter.demand, cache->image->index, read->file, read->offset,
	                            read->length);

	if (status < 0)
		return error_set(error, status, "cannot find its blocks in the index");
	waiter.demand.reader = read->reader;
	status = attempt_read(cache, read, &waiter, error);
	if (status != -EBADMSG)
		return status;

	/* The damage may have happened on the way, or in a cache. */
	waiter.demand.fresh = true;
	return attempt_read(cache, read, &waiter, error);
}

void cache_note_open(struct cache *cache, const struct node *file, struct requester reader)
{
	struct access access = {
		.kind = ACCESS_OPEN,
		.node = file->number,
		.process = reader.process,
		.parent = reader.parent,
	};
	uint64_t offset = demand_first_offset(cache->image->index, file);

	pthread_mutex_lock(&cache->lock);
	scheduler_note_open(&cache->scheduler, offset, &access);
	planning_note(cache, &access);
	pthread_mutex_unlock(&cache->lock);
}

void cache_offer(struct cache *cache,
                 bool (*push)(void *context, uint32_t inode, uint64_t offset,
                              const struct iovec *data),
                 void *context)
{
	AUTO_FREE uint8_t *spare = malloc(BLOCK_BYTES);
	struct piece piece;
	struct iovec data;

	pthread_mutex_lock(&cache->lock);
	while (!cache->offering_stopped && cache->handoff.records) {
		struct block_entry *entry =
			handoff_take_offer(&cache->handoff, &cache->scheduler.blocks, &piece);

		if (!entry) {
			pthread_cond_wait(&cache->fetch_ended, &cache->lock);
			continue;
		}

		struct range whole = {0, piece.block.bytes};
		bool intact = entry->verified;

		pthread_mutex_unlock(&cache->lock);
		intact = intact || block_is_intact(cache->image->index, &piece.block, entry->data);
		bool taken = intact && lend(cache, &piece.block, entry, whole, spare, &data) == 0 &&
		             push(context, piece.inode, piece.offset, &data);

		pthread_mutex_lock(&cache->lock);
		entry->verified = intact;
		if (taken)
			handoff_note(&cache->handoff, &piece, entry, whole.from, whole.to);
		entry->holds--;
		block_table_settle(&cache->scheduler.blocks, entry);
	}
	pthread_mutex_unlock(&cache->lock);
}

void cache_stop_offering(struct cache *cache)
{
	pthread_mutex_lock(&cache->lock);
	cache->offering_stopped = true;
	pthread_cond_broadcast(&cache->fetch_ended);
	pthread_mutex_unlock(&cache->lock);
}
