#include "cache/schedule/demand.h"

#include <string.h>

#include "base/clock.h"

/* Reads by others that may come between two pages of one row, or two opens of one sample. */
#define RESUMING_READS 64
/* Longer than the lookups of one open take on S3, and shorter than a person's next click. */
#define PAUSE_NS (400 * NS_PER_MS)
#define MAX_TRUSTED_OPENS 8
#define PACE_MARK_NS (5 * NS_PER_S)

int demand_init(struct demand *demand, struct index *index, const struct node *file,
                const struct access *read, void (*on_served)(struct demand *demand))
{
	uint64_t first = read->offset / node_block_bytes(file);
	int status = 0;

	demand->access = *read;
	demand->on_served = on_served;
	demand->is_retry = false;
	demand->needed = DIVIDE_UP(read->offset + read->length, node_block_bytes(file)) - first;
	demand->count = demand->needed;

	/* torch.load() reads the head, the tail and then the body: three seeks for one. */
	if (read->offset == 0 && file->size <= WHOLE_FILE_BYTES)
		demand->count = MIN(node_block_count(file), MAX_DEMAND_BLOCKS);
	for (unsigned i = 0; status == 0 && i < demand->count; i++)
		status = piece_look_up(&demand->pieces[i], index, file, first + i);
	return status;
}

void opening_init(struct opening *opening, struct index *index, const struct node *file,
                  const struct access *open)
{
	uint64_t blocks = node_block_count(file);
	uint64_t wanted = blocks <= ARRAY_SIZE(opening->pieces) ? blocks : 1;
	unsigned count = 0;

	while (count < wanted && piece_look_up(&opening->pieces[count], index, file, count) == 0 &&
	       opening->pieces[count].block.codec != CODEC_HOLE)
		count++;
	opening->access = *open;
	opening->count = count;
	opening->is_whole = count == blocks;
}

bool demand_needs_any(const struct demand *demand, enum block_state state)
{
	for (unsigned i = 0; i < demand->needed; i++)
		if (demand->entries[i] && demand->entries[i]->state == state)
			return true;
	return false;
}

static bool is_served(const struct demand *demand)
{
	for (unsigned i = 0; demand->status == 0 && i < demand->needed; i++)
		if (demand->entries[i] && demand->entries[i]->state != BLOCK_READY)
			return false;
	return true;
}

void demands_init(struct demands *demands)
{
	list_init(&demands->waiting);
}

bool demands_note_open(struct demands *demands, struct opening *opening)
{
	struct access *open = &opening->access;
	const struct block_entry *entry =
		opening->count ? block_table_find(demands->blocks, piece_key(opening->pieces))
			       : NULL;

	demands->counters.opens++;
	open->missed = opening->count && (!entry || entry->state != BLOCK_READY);
	open->predicted =
		entry && (claim_find(entry, open) ||
	                  (entry->eviction.list == EVICT_RECENT && entry->last_read.was_predicted));

	/* A program that opens files without reading them soon runs out of trust. */
	if (entry || !open->missed || !opening->is_whole || !demands->trusted_opens)
		return false;
	demands->trusted_opens--;
	return true;
}

/* A read goes where its claim is, or else where the data are. */
static int preference(const struct block_table *blocks, const struct piece *piece,
                      const struct access *read)
{
	const struct block_entry *entry = block_table_find(blocks, piece_key(piece));

	return !entry ? 0 : claim_find(entry, read) ? 2 : entry->state != BLOCK_ABSENT;
}

/* Replaces needed piece @i by the slices that the read covers, if it prefers any of them. */
static void choose_slices(const struct block_table *blocks, struct demand *demand, unsigned i)
{
	struct piece whole = demand->pieces[i], slices[SLICES];
	struct piece_range range =
		piece_overlap(&whole, demand->access.offset, demand->access.length);
	int whole_preference = preference(blocks, &whole, &demand->access);
	bool is_preferred = false;
	unsigned count = 0;

	for (uint32_t at = ROUND_DOWN(range.from, SLICE_BYTES); at < range.to; at += SLICE_BYTES) {
		slices[count] = piece_slice(&whole, whole.offset + at);
		is_preferred |=
			preference(blocks, &slices[count++], &demand->access) > whole_preference;
	}
	if (!is_preferred || demand->count + count - 1 > MAX_DEMAND_BLOCKS)
		return;
	memmove(&demand->pieces[i + count], &demand->pieces[i + 1],
	        (demand->count - i - 1) * sizeof(whole));
	memcpy(&demand->pieces[i], slices, count * sizeof(whole));
	demand->needed += count - 1;
	demand->count += count - 1;
}

static struct block_entry *find_entry(struct block_table *blocks, struct demand *demand, unsigned i)
{
	const struct piece *piece = &demand->pieces[i];

	if (piece->block.codec == CODEC_HOLE)
		return NULL;

	struct block_entry *entry = block_table_get(blocks, piece);

	if (entry && block_matches(entry, piece))
		return entry;
	demand->status =
		error_set(&demand->error, entry ? -EIO : -ENOMEM, "cannot hold its blocks");
	return NULL;
}

static void hold_for_read(struct demands *demands, struct demand *demand, struct block_entry *entry)
{
	struct last_read *last = &entry->last_read;
	struct claim *claim = claim_find(entry, &demand->access);
	bool is_again = (uint32_t)demands->counters.reads - last->number < RESUMING_READS;
	struct block_use use = {
		.key = entry->place.key,
		.list = entry->eviction.list,
		.resumes = is_again && demand->access.offset > 0 &&
	                   last->process == demand->access.process,
	};

	/* A sample may arrive page by page. Only the very next row can begin that way too. */
	if (claim && use.resumes &&
	    !(claim->is_partial && (uint32_t)claim->position == last->position + 1))
		claim = NULL;
	use.is_planned = claim != NULL;
	*last = (struct last_read){
		.process = demand->access.process,
		.number = demands->counters.reads,
		.position = claim ? claim->position : last->position,
		.was_predicted =
			claim || (last->was_predicted && (use.list == EVICT_RECENT || is_again)),
	};
	demand->access.predicted |= last->was_predicted;
	if (claim) {
		demand->plan = claim->plan;
		demand->position = claim->plan->source.sequential ? NO_PLACE : claim->position;
	}

	block_hold(demands->blocks, entry);
	plan_set_note_read(demands->plans, claim, use.resumes);
	eviction_note_read(&demands->blocks->eviction, &entry->eviction, use);
}

static void start_waiting(struct demands *demands, struct demand *demand, uint64_t now_ns)
{
	if (list_is_empty(&demands->waiting))
		demands->waiting_since_ns = now_ns;
	list_append(&demands->waiting, &demand->link);
	demand->start_ns = now_ns;
	if (!demand->is_retry)
		handoff_note_miss(demands->handoff, &demand->pieces[0]);
}

static void stop_waiting(struct demands *demands, struct demand *demand, uint64_t now_ns)
{
	list_remove(&demand->link);
	demands->counters.reader_wait_ns += now_ns - demand->start_ns;
	demands->counters.longest_wait_ns =
		MAX(demands->counters.longest_wait_ns, now_ns - demand->start_ns);
	demands->last_read_ns = now_ns;
	if (list_is_empty(&demands->waiting))
		demands->counters.wait_ns += now_ns - demands->waiting_since_ns;
	deadlines_end_wait(demand->worker, now_ns);
}

static void count_read(struct demands *demands, struct demand *demand, uint64_t now_ns)
{
	struct read_counters *counters = &demands->counters;
	const struct access *read = &demand->access;
	struct noted_read noted =
		deadlines_note_read(demands->deadlines, read, demand->position, now_ns);
	struct pace_mark mark = {now_ns, counters->samples, counters->read_bytes};

	if (!counters->reads || demands_idle_ns(demands, now_ns) > PACE_MARK_NS) {
		demands->marks[0] = demands->marks[1] = mark;
	} else if (now_ns - demands->marks[1].at_ns > PACE_MARK_NS) {
		demands->marks[0] = demands->marks[1];
		demands->marks[1] = mark;
	}
	if (read->offset == 0 && read->missed && !read->predicted)
		demands->trusted_opens = MIN(demands->trusted_opens + 2, MAX_TRUSTED_OPENS);
	demand->worker = noted.worker;
	demands->last_read_ns = now_ns;
	counters->reads++;
	counters->read_bytes += read->length;
	counters->hits += !read->missed;
	counters->predicted_reads += read->predicted;
	counters->samples += noted.begins_sample;
	if (noted.begins_sample)
		counters->ahead_bytes_sum += (double)plan_set_ahead_bytes(demands->plans);
}

void demands_begin(struct demands *demands, struct demand *demand, uint64_t now_ns)
{
	struct block_table *blocks = demands->blocks;
	struct access *read = &demand->access;
	uint64_t rest_bytes = 0;

	demand->status = 0;
	demand->is_exact = demand->is_retry;
	demand->plan = NULL;
	demand->position = NO_PLACE;
	list_init(&demand->link);
	read->predicted = false;
	read->after_pause = demands->counters.reads && demands_idle_ns(demands, now_ns) > PAUSE_NS;
	for (unsigned i = 0; i < demand->needed; i++) {
		if (blocks->slice_count && piece_can_be_sliced(&demand->pieces[i]))
			choose_slices(blocks, demand, i);
		if ((demand->entries[i] = find_entry(blocks, demand, i)))
			hold_for_read(demands, demand, demand->entries[i]);
	}
	if (is_served(demand) || demand->plan)
		demand->count = demand->needed;
	for (unsigned i = demand->needed; i < demand->count; i++) {
		if ((demand->entries[i] = find_entry(blocks, demand, i)))
			block_hold(blocks, demand->entries[i]);
		rest_bytes += demand->pieces[i].block.stored_bytes;
	}
	read->missed = !is_served(demand);
	count_read(demands, demand, now_ns);
	demands->rest_bytes = MAX(rest_bytes, demands->rest_bytes - demands->rest_bytes / 1024);
	if (read->missed)
		start_waiting(demands, demand, now_ns);
}

void demands_end(struct demands *demands, struct demand *demand, int status, bool kernel_keeps_it,
                 uint64_t now_ns)
{
	if (!list_is_empty(&demand->link))
		stop_waiting(demands, demand, now_ns);
	for (unsigned i = 0; i < demand->count; i++) {
		const struct piece *piece = &demand->pieces[i];
		struct block_entry *entry = demand->entries[i];

		if (!entry)
			continue;
		if (i < demand->needed && status == -EBADMSG && entry->state == BLOCK_READY &&
		    !entry->is_verified)
			block_detach(demands->blocks, entry);
		if (i < demand->needed && status == 0 && kernel_keeps_it)
			handoff_note(
				demands->handoff, piece, entry,
				piece_overlap(piece, demand->access.offset, demand->access.length));
		if (entry->state != BLOCK_ABSENT)
			eviction_note_release(&entry->eviction);
		block_release(demands->blocks, entry);
	}
	demands->counters.failed_reads +=
		status < 0 && status != -EINTR && (status != -EBADMSG || demand->is_retry);
	demand->is_retry = status == -EBADMSG;
}

/* A bad sector concerns one file. These errors concern all, and have been retried enough. */
static bool is_general_failure(int status)
{
	return status == -ETIMEDOUT || status == -ESTALE || status == -ECANCELED ||
	       status == -ENOMEM;
}

static void note_failure(struct demand *demand, const struct fetch *fetch,
                         const struct fetch_result *result)
{
	for (unsigned i = 0; i < demand->needed; i++) {
		const struct block_entry *entry = demand->entries[i];

		if (!entry || entry->state != BLOCK_ABSENT ||
		    block_start(entry) - fetch->offset >= fetch->length)
			continue;
		if (is_general_failure(result->status) ||
		    (demand->is_exact && fetch->terms.is_exact)) {
			demand->status = result->status;
			demand->error = *result->error;
		}
		demand->is_exact = true;
		return;
	}
}

void demands_note_fetch(struct demands *demands, const struct fetch *fetch,
                        const struct fetch_result *result, uint64_t now_ns)
{
	LIST_FOR_EACH(link, &demands->waiting) {
		struct demand *demand = WAITING_DEMAND(link);

		if (result->status < 0 && fetch->terms.purpose != FETCH_UNSPILL)
			note_failure(demand, fetch, result);
		if (is_served(demand)) {
			stop_waiting(demands, demand, now_ns);
			demand->on_served(demand);
		}
	}
}

void demands_forget_plan(struct demands *demands, const struct plan *plan)
{
	LIST_FOR_EACH(link, &demands->waiting)
		if (WAITING_DEMAND(link)->plan == plan)
			WAITING_DEMAND(link)->plan = NULL;
}

uint64_t demands_idle_ns(const struct demands *demands, uint64_t now_ns)
{
	return list_is_empty(&demands->waiting) ? now_ns - demands->last_read_ns : 0;
}

struct read_counters demands_counters(const struct demands *demands, uint64_t now_ns)
{
	struct read_counters counters = demands->counters;

	if (!list_is_empty(&demands->waiting)) {
		counters.wait_ns += now_ns - demands->waiting_since_ns;
		counters.longest_wait_ns =
			MAX(counters.longest_wait_ns,
		            now_ns - WAITING_DEMAND(demands->waiting.next)->start_ns);
	}
	counters.wrong_orders = demands->plans->wrong_plans;
	return counters;
}

void demands_describe(const struct demands *demands, struct cache_stats *stats, uint64_t now_ns)
{
	const struct pace_mark *mark = &demands->marks[0];
	double seconds = (double)MAX(now_ns - mark->at_ns, 1) / NS_PER_S;

	stats->counters = demands_counters(demands, now_ns);
	stats->ahead_bytes = plan_set_ahead_bytes(demands->plans);
	if (demands_idle_ns(demands, now_ns) > PACE_MARK_NS)
		return;
	stats->samples_per_s = (double)(stats->counters.samples - mark->samples) / seconds;
	stats->read_bytes_per_s = (double)(stats->counters.read_bytes - mark->read_bytes) / seconds;
}

void demands_check(const struct demands *demands)
{
	LIST_FOR_EACH(link, &demands->waiting) {
		const struct demand *demand = WAITING_DEMAND(link);

		assert(!is_served(demand));
		for (unsigned i = 0; i < demand->count; i++)
			assert(!demand->entries[i] || demand->entries[i]->holds > 0);
	}
}
