#include "cache/predict/shuffle/family.h"

#include <stdlib.h>

#include "base/cleanup.h"
#include "cache/predict/shuffle/loader.h"

#define MAX_READERS 256
#define MAX_LOADERS 64

/* In opens by anyone, since a process was last seen. */
#define IDLE_OPENS 4096
#define GONE_READER_OPENS 65536
#define GONE_LOADER_OPENS 262144

#define OPENS_PER_NEWS 4
#define MAX_FAILURES 5
/* Far more than the pids that are handed out while a loader starts. */
#define PID_WRAP_GAP 16384

#define READER(pointer) CONTAINER_OF(pointer, struct reader, link)
#define LOADER(pointer) CONTAINER_OF(pointer, struct loader, link)

static void drop_reader(struct family *family, struct reader *reader)
{
	map_remove(&family->readers_by_process, &reader->process);
	list_remove(&reader->link);
	free(reader->record.items);
	free(reader);
}

static void dismiss_readers(struct family *family, const struct loader *loader)
{
	LIST_FOR_EACH(link, &family->readers) {
		if (READER(link)->loader == loader)
			READER(link)->loader = NULL;
	}
}

struct family *family_new(struct shuffle_context *context, uint32_t parent)
{
	struct family *family = calloc(1, sizeof(*family));

	if (!family)
		return NULL;
	family->parent.key = parent;
	family->context = context;
	list_init(&family->link);
	list_init(&family->readers);
	list_init(&family->loaders);
	return family;
}

void family_free(struct family *family)
{
	attempt_free(family->attempt);
	LIST_FOR_EACH(link, &family->readers)
		drop_reader(family, READER(link));
	LIST_FOR_EACH(link, &family->loaders)
		loader_free(LOADER(link));
	map_clear(&family->readers_by_process, NULL);
	list_remove(&family->link);
	free(family);
}

static struct reader *get_reader(struct family *family, uint32_t process)
{
	struct map_entry *entry = map_find(&family->readers_by_process, process);
	struct reader *reader;

	if (entry)
		return CONTAINER_OF(entry, struct reader, process);
	if (family->readers_by_process.count == MAX_READERS)
		drop_reader(family, READER(family->readers.next));
	reader = calloc(1, sizeof(*reader));
	if (!reader)
		return NULL;
	reader->process.key = process;
	list_init(&reader->link);
	if (map_insert(&family->readers_by_process, &reader->process) < 0)
		free(TAKE(reader));
	return reader;
}

/* A loader for a new epoch of @dataset: one that had stopped when @reader began, or a new one. */
static struct loader *get_loader(struct family *family, const struct dataset *dataset,
                                 const struct reader *reader, struct place place)
{
	struct loader *loader, *oldest = NULL;
	unsigned count = 0;

	LIST_FOR_EACH(link, &family->loaders) {
		loader = LOADER(link);
		if (dataset_equal(&loader->dataset, dataset) && loader->last_seen < reader->began &&
		    loader_has_place(loader, place)) {
			dismiss_readers(family, loader);
			return loader;
		}
		if (!oldest || loader->last_seen < oldest->last_seen)
			oldest = loader;
		count++;
	}
	loader = loader_new(family->context, family->parent.key, *dataset);
	if (loader && oldest && count == MAX_LOADERS) {
		dismiss_readers(family, oldest);
		loader_free(oldest);
	}
	if (loader)
		list_append(&family->loaders, &loader->link);
	return loader;
}

static uint32_t reach_of(const struct loader *loader)
{
	return loader->lineage.finding.seeding == SEEDED_SPLIT ? UINT32_MAX : 2 * WORKER_REACH;
}

static bool locate(struct loader *loader, const struct reader *reader, unsigned epochs_ahead,
                   uint32_t first, struct place *place)
{
	struct permutation *permutation = loader_permutation(loader, epochs_ahead);

	return permutation &&
	       reader_locate(reader, &loader->dataset, permutation, first, reach_of(loader),
	                     place) &&
	       loader_has_place(loader, *place);
}

static bool join_epoch(struct loader *loader, struct reader *reader)
{
	uint32_t first = loader->progress - MIN(loader->progress, WORKER_REACH);
	struct place place;

	if (reader->loader || !locate(loader, reader, 0, first, &place) ||
	    loader_has_passed(loader, reader, place))
		return false;
	loader_take_reader(loader, reader, place);
	return true;
}

static void gather_readers(struct family *family, struct loader *loader)
{
	LIST_FOR_EACH(link, &family->readers)
		join_epoch(loader, READER(link));
}

/* Starts @reader's epoch on @permutation, if that is what it is reading. */
static struct loader *begin_epoch(struct family *family, struct reader *reader,
                                  const struct lineage *lineage, const struct dataset *dataset,
                                  struct permutation *permutation, uint32_t reach)
{
	struct loader *loader;
	struct place place;

	if (reader->loader || !reader_locate(reader, dataset, permutation, 0, reach, &place))
		return NULL;
	loader = get_loader(family, dataset, reader, place);
	if (!loader)
		return NULL;
	loader_begin(loader, lineage, place);
	loader_take_reader(loader, reader, place);
	gather_readers(family, loader);
	return loader;
}

/* The same order again, or that of a DistributedSampler's next epoch. */
static bool repeat_epoch(struct family *family, struct loader *loader, struct reader *reader)
{
	unsigned steps = loader->lineage.finding.seeding == SEEDED_BY_EPOCH ? 2 : 1;
	struct place place;

	for (unsigned step = 0; step < steps && loader->last_seen < reader->began; step++) {
		if (locate(loader, reader, step, 0, &place)) {
			dismiss_readers(family, loader);
			loader_repeat(loader, step);
			loader_take_reader(loader, reader, place);
			gather_readers(family, loader);
			return true;
		}
	}
	return false;
}

/* The other slices of a random_split() are read in the split's own order. */
static bool begin_slice(struct family *family, const struct loader *training, struct reader *reader)
{
	struct dataset whole = {training->dataset.files, NULL,
	                        file_list_count(training->dataset.files)};
	struct lineage lineage = {.finding.seeding = SEEDED_SPLIT, .count = whole.count};
	struct permutation *split = permutation_share(training->dataset.split);
	struct loader *loader;

	if (!split)
		return false;
	lineage.finding.generator = *permutation_origin(split);
	loader = begin_epoch(family, reader, &lineage, &whole, split, UINT32_MAX);
	permutation_put(split);
	return loader;
}

/* Tries the orders that are known already, which takes no search. */
static void recognise(struct family *family, struct reader *reader)
{
	LIST_FOR_EACH(link, &family->loaders) {
		if (join_epoch(LOADER(link), reader) || repeat_epoch(family, LOADER(link), reader))
			return;
	}
	LIST_FOR_EACH(link, &family->loaders) {
		if (begin_slice(family, LOADER(link), reader))
			return;
	}
}

static void notice_new_epoch(struct family *family, const struct reader *reader, uint32_t node)
{
	if (!family->attempt || !reader_is_blind(reader) || reader_has_opened(reader, node) ||
	    !attempt_sees_new_epoch(family->attempt, node))
		return;
	LIST_FOR_EACH(link, &family->readers) {
		if (!READER(link)->loader)
			reader_forget(READER(link));
	}
}

void family_observe(struct family *family, const struct access *access)
{
	struct reader *reader = get_reader(family, access->process);

	if (!reader)
		return;
	family->last_seen = family->context->now;
	list_remove(&reader->link);
	list_append(&family->readers, &reader->link);
	notice_new_epoch(family, reader, access->node);
	if (!reader_note(reader, access, family->context->now))
		return;
	if (reader->loader)
		loader_follow(reader->loader, reader, access->node);
	if (reader->loader || reader->open_count < TELLING_OPENS)
		return;
	/* At 12 opens, 24, 48 and so on. */
	if (reader->open_count % TELLING_OPENS == 0 &&
	    __builtin_popcountll(reader->open_count / TELLING_OPENS) == 1)
		recognise(family, reader);
	if (reader->open_count % OPENS_PER_NEWS == 0 && reader->open_count == reader->record.count)
		family->has_news |= reader_is_blind(reader);
}

struct order *family_take_order(struct family *family)
{
	LIST_FOR_EACH(link, &family->loaders) {
		struct loader *loader = LOADER(link);
		uint32_t unread = NO_POSITION, owner = 0;

		if (!loader->wants_order)
			continue;
		for (struct list *member = family->readers.next; member != &family->readers;
		     member = member->next) {
			const struct reader *reader = READER(member);

			if (reader->loader != loader ||
			    reader->last_seen + IDLE_OPENS < loader->last_seen)
				continue;
			owner = unread == NO_POSITION ? reader->process.key : family->parent.key;
			unread = MIN(unread, reader->next);
		}
		loader->wants_order = false;
		if (unread != NO_POSITION)
			return loader_make_order(loader, owner, unread);
	}
	return NULL;
}

static int compare_processes(const void *left, const void *right, void *origin)
{
	uint32_t one = (*(struct reader *const *)left)->process.key - *(uint32_t *)origin;
	uint32_t other = (*(struct reader *const *)right)->process.key - *(uint32_t *)origin;

	return (one > other) - (one < other);
}

/* Workers are started in order, so their pids rise unless the counter wraps. */
static void sort_workers(reader_array *readers)
{
	uint32_t origin = 0;

	qsort_r(readers->items, readers->count, sizeof(*readers->items), compare_processes,
	        &origin);
	for (size_t i = 1; i < readers->count; i++) {
		if (readers->items[i]->process.key - readers->items[i - 1]->process.key >
		    PID_WRAP_GAP)
			origin = readers->items[i]->process.key;
	}
	qsort_r(readers->items, readers->count, sizeof(*readers->items), compare_processes,
	        &origin);
}

static bool is_blind_now(const struct family *family, const struct reader *reader)
{
	return reader_is_blind(reader) && family->context->now - reader->last_seen < IDLE_OPENS;
}

/* The blind readers that were still reading when the latest of them began. */
static void list_blind_readers(struct family *family, reader_array *blind)
{
	uint64_t latest = 0;

	LIST_FOR_EACH(link, &family->readers) {
		if (is_blind_now(family, READER(link)))
			latest = MAX(latest, READER(link)->began);
	}
	LIST_FOR_EACH(link, &family->readers) {
		if (is_blind_now(family, READER(link)) && READER(link)->last_seen >= latest &&
		    array_push(blind, READER(link)) < 0)
			break;
	}
	if (blind->count > 1)
		sort_workers(blind);
}

static bool is_resting(const struct family *family)
{
	const struct dataset *dataset =
		family->attempt ? attempt_dataset(family->attempt, 0) : NULL;

	return family->resting_epochs > 0 && dataset &&
	       file_list_rule(dataset->files)->root == family->failed_root;
}

/* Rests for 4 epochs, then 16 and so on. One failure after a success is put down to chance. */
static void end_attempt(struct family *family)
{
	struct attempt *attempt = family->attempt;

	if (is_resting(family)) {
		family->resting_epochs -= attempt_is_substantial(attempt);
	} else if (attempt && attempt_has_failed(attempt) && attempt_dataset(attempt, 0)) {
		family->failures = MIN(family->failures + !family->was_solved, MAX_FAILURES);
		family->resting_epochs = family->was_solved ? 0 : 1U << 2 * family->failures;
		family->failed_root = file_list_rule(attempt_dataset(attempt, 0)->files)->root;
		family->was_solved = false;
	}
	attempt_free(attempt);
}

static void update_attempt(struct family *family)
{
	reader_array blind = {0};

	list_blind_readers(family, &blind);
	if (!family->attempt || !attempt_is_for(family->attempt, &blind)) {
		/* The new one comes first, to take over the lists. */
		struct attempt *next =
			blind.count ? attempt_new(family->context, &family->loaders, &blind) : NULL;

		end_attempt(family);
		family->attempt = next;
	}
	free(blind.items);
}

struct search *family_work(struct family *family, struct task *task, enum effort effort)
{
	update_attempt(family);
	if (!family->attempt)
		return NULL;
	return attempt_work(family->attempt, task, is_resting(family) ? EFFORT_GUESS : effort);
}

static void add_companions(struct family *family, struct loader *loader,
                           const struct reader *reader)
{
	const struct dataset *other;

	for (unsigned i = 0; (other = attempt_dataset(family->attempt, i)); i++)
		loader_try_companion(loader, reader, other->files);
}

void family_collect(struct family *family, const struct task *task)
{
	const struct lineage *lineage = attempt_collect(family->attempt, task);
	const struct dataset *dataset;
	struct permutation *permutation;

	family->has_news = true;
	if (!lineage)
		return;
	family->failures = family->resting_epochs = 0;
	family->was_solved = true;
	dataset = attempt_dataset(family->attempt, lineage->finding.dataset);
	permutation = permutation_get(&family->context->permutations, &lineage->finding.generator,
	                              dataset->count);
	LIST_FOR_EACH(link, &family->readers) {
		struct reader *reader = READER(link);
		uint64_t reach =
			WORKER_REACH + reader->open_count * family->readers_by_process.count;
		struct loader *loader;

		if (!permutation || !is_blind_now(family, reader))
			continue;
		if (lineage->finding.seeding == SEEDED_SPLIT)
			reach = UINT32_MAX;
		loader = begin_epoch(family, reader, lineage, dataset, permutation,
		                     MIN(reach, UINT32_MAX));
		if (loader)
			add_companions(family, loader, reader);
	}
	permutation_put(permutation);
}

void family_tidy(struct family *family)
{
	uint64_t now = family->context->now;

	LIST_FOR_EACH(link, &family->readers) {
		if (now - READER(link)->last_seen > GONE_READER_OPENS)
			drop_reader(family, READER(link));
	}
	LIST_FOR_EACH(link, &family->loaders) {
		if (now - LOADER(link)->last_seen > GONE_LOADER_OPENS)
			loader_drop_permutations(LOADER(link));
	}
	if (family->attempt)
		update_attempt(family);
}

bool family_is_blind(struct family *family)
{
	LIST_FOR_EACH(link, &family->readers) {
		if (is_blind_now(family, READER(link)))
			return true;
	}
	return false;
}

bool family_has_given_up(const struct family *family)
{
	return is_resting(family) || (family->attempt && attempt_is_exhausted(family->attempt));
}

uint64_t family_bytes(struct family *family)
{
	uint64_t bytes = sizeof(*family) + (family->attempt ? attempt_bytes(family->attempt) : 0);

	LIST_FOR_EACH(link, &family->readers)
		bytes += sizeof(struct reader) + READER(link)->record.capacity * sizeof(uint32_t);
	LIST_FOR_EACH(link, &family->loaders)
		bytes += sizeof(struct loader);
	return bytes;
}
