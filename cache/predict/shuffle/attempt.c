#include "cache/predict/shuffle/attempt.h"

#include <stdlib.h>
#include <string.h>

#include "base/cleanup.h"
#include "cache/predict/shuffle/layout.h"
#include "cache/predict/shuffle/links.h"
#include "cache/predict/shuffle/loader.h"
#include "cache/predict/shuffle/split.h"
#include "cache/predict/shuffle/survey.h"

#define MAX_CANDIDATES (MAX_RULES + MAX_SPLIT_SIZES)
#define SURVEYED_READERS 8

/* When a reader has made this many opens, the datasets and the clues are worked out afresh. */
static const size_t survey_opens_needed[] = {TELLING_OPENS, 48, 288};

struct attempt {
	struct shuffle_context *context;
	struct list *loaders;
	reader_array readers;
	uint64_t *began; /* of each reader's record */

	unsigned surveys_done;
	struct survey survey;
	struct file_list *lists[MAX_RULES];
	bool has_new_lists;
	struct link_search *links;
	struct survey linked; /* what that found, or what earlier loaders read */
	struct file_rule link_model;
	bool has_sought_links, has_new_links;

	struct candidate candidates[MAX_CANDIDATES];
	unsigned candidate_count;
	clue_array clues;
	struct guesser guesser;
	struct split_search split;
	bool has_new_split;
	struct layouts layouts;
	struct sieve *sieve;
	struct round round;

	uint8_t *seen; /* a bit for each item of the first candidate */
	uint32_t seen_count;

	atomic_bool is_solved; /* whoever sets it writes the guesser's lineage */
	bool is_over;
	bool has_failed;
	bool is_splitting; /* a task holds a permutation that is in no pool */
};

static bool has_enough_files(const struct file_list *files)
{
	return files && file_list_count(files) >= MIN_DATASET_FILES;
}

static void drop_candidates(struct attempt *attempt)
{
	while (attempt->candidate_count > 0)
		candidate_destroy(&attempt->candidates[--attempt->candidate_count]);
	layouts_clear(&attempt->layouts);
	free(TAKE(attempt->seen));
	attempt->seen_count = 0;
}

/* The latest loader of this parent that read @dataset. */
static const struct loader *find_precedent(const struct attempt *attempt,
                                           const struct dataset *dataset)
{
	const struct loader *latest = NULL;

	LIST_FOR_EACH(link, attempt->loaders) {
		const struct loader *loader = CONTAINER_OF(link, struct loader, link);

		if (dataset_equal(&loader->dataset, dataset) &&
		    (!latest || loader->last_seen > latest->last_seen))
			latest = loader;
	}
	return latest;
}

static void add_candidate(struct attempt *attempt, struct dataset dataset, bool is_likely)
{
	struct candidate *candidate = &attempt->candidates[attempt->candidate_count];
	const struct loader *precedent = find_precedent(attempt, &dataset);

	if (attempt->candidate_count == MAX_CANDIDATES || dataset.count < MIN_DATASET_FILES)
		return;
	if (candidate_init(candidate, dataset, &attempt->readers) < 0 ||
	    candidate->trails.count == 0) {
		candidate_destroy(candidate);
		return;
	}
	attempt->candidate_count++;
	candidate->is_likely = is_likely || precedent;
	if (layouts_add(&attempt->layouts, candidate, precedent ? precedent->batch : 0) < 0)
		attempt->is_over = true;
	if (precedent && attempt->guesser.lineage.count == 0)
		attempt->guesser.lineage = precedent->lineage;
}

static bool keeps_to_slice(const struct attempt *attempt, const struct dataset *slice)
{
	const struct reader *reader = attempt->readers.items[0];

	for (size_t i = reader->record.count / 4; i < reader->record.count; i++) {
		if (dataset_item(slice, reader->record.items[i]) == NO_ITEM &&
		    file_list_item(slice->files, reader->record.items[i]) != NO_ITEM)
			return false;
	}
	return true;
}

/* All of @files, unless the readers keep to a slice of them that an earlier epoch had. */
static struct dataset dataset_of(const struct attempt *attempt, struct file_list *files)
{
	LIST_FOR_EACH(link, attempt->loaders) {
		const struct dataset *slice = &CONTAINER_OF(link, struct loader, link)->dataset;

		if (slice->files == files && slice->split && keeps_to_slice(attempt, slice))
			return *slice;
	}
	return (struct dataset){.files = files, .count = file_list_count(files)};
}

static void add_list_candidates(struct attempt *attempt, bool may_be_likely)
{
	for (unsigned i = 0; i < attempt->survey.count; i++) {
		struct file_list *files = attempt->lists[i];
		bool is_new = has_enough_files(files);

		for (unsigned earlier = 0; earlier < i && is_new; earlier++)
			is_new = !attempt->lists[earlier] ||
			         !file_list_equal(files, attempt->lists[earlier]);
		if (is_new)
			add_candidate(attempt, dataset_of(attempt, files),
			              may_be_likely && attempt->survey.is_likely[i]);
	}
}

static void reset_split(struct attempt *attempt)
{
	permutation_put(attempt->split.permutation);
	attempt->has_new_split = false;
	attempt->split = (struct split_search){.candidate = &attempt->candidates[0]};
}

static void survey_again(struct attempt *attempt)
{
	struct survey survey = attempt->linked;
	struct file_list *lists[MAX_RULES] = {0};

	for (size_t i = 0; i < MIN(attempt->readers.count, SURVEYED_READERS); i++) {
		const struct reader *reader = attempt->readers.items[i];

		survey_opens(&survey, attempt->context->index, reader->record.items,
		             reader->record.count);
	}
	for (unsigned i = 0; i < survey.count; i++)
		lists[i] = file_list_get(attempt->context, &survey.rules[i]);
	for (unsigned i = 0; i < MAX_RULES; i++) {
		attempt->has_new_lists |= lists[i] != attempt->lists[i];
		file_list_put(attempt->lists[i]);
		attempt->lists[i] = lists[i];
	}
	attempt->survey = survey;
	guesser_rewind(&attempt->guesser);
}

static bool is_time_to_survey(const struct attempt *attempt)
{
	for (size_t i = 0; i < attempt->readers.count; i++) {
		if (attempt->surveys_done < ARRAY_SIZE(survey_opens_needed) &&
		    attempt->readers.items[i]->record.count >=
		            survey_opens_needed[attempt->surveys_done])
			return true;
	}
	return false;
}

static void recall_lists(struct attempt *attempt)
{
	uint32_t node = reader_latest_open(attempt->readers.items[0]);

	LIST_FOR_EACH(link, attempt->loaders) {
		const struct file_list *files =
			CONTAINER_OF(link, struct loader, link)->dataset.files;

		if (file_list_item(files, node) != NO_ITEM)
			survey_add_rule(&attempt->linked, *file_list_rule(files), true);
	}
}

/* It waits for the second survey, to have enough samples. True while the search is on. */
static bool begin_link_search(struct attempt *attempt)
{
	const struct reader *reader = attempt->readers.items[0];
	uint32_t nodes[LINK_SAMPLES];
	unsigned count = 0;

	if (attempt->has_sought_links || attempt->surveys_done < 2 || attempt->linked.count > 0 ||
	    !attempt->lists[0])
		return attempt->links;
	for (size_t i = reader->record.count / 4; i < reader->record.count && count < LINK_SAMPLES;
	     i++) {
		if (file_list_item(attempt->lists[0], reader->record.items[i]) != NO_ITEM)
			nodes[count++] = reader->record.items[i];
	}
	attempt->has_sought_links = true;
	attempt->links = count ? link_search_new(attempt->context->index, nodes, count) : NULL;
	attempt->link_model = attempt->survey.rules[0];
	return attempt->links;
}

struct attempt *attempt_new(struct shuffle_context *context, struct list *loaders,
                            const reader_array *readers)
{
	struct attempt *attempt = calloc(1, sizeof(*attempt));

	if (!attempt)
		return NULL;
	attempt->context = context;
	attempt->loaders = loaders;
	attempt->guesser.clues = &attempt->clues;
	attempt->began = calloc(readers->count, sizeof(*attempt->began));
	if (!attempt->began || array_reserve(&attempt->readers, readers->count) < 0) {
		attempt_free(attempt);
		return NULL;
	}
	for (size_t i = 0; i < readers->count; i++) {
		attempt->readers.items[attempt->readers.count++] = readers->items[i];
		attempt->began[i] = readers->items[i]->began;
	}
	recall_lists(attempt);
	survey_again(attempt);
	attempt->surveys_done = 1;
	return attempt;
}

void attempt_free(struct attempt *attempt)
{
	if (!attempt)
		return;
	reset_split(attempt);
	drop_candidates(attempt);
	for (unsigned i = 0; i < MAX_RULES; i++)
		file_list_put(attempt->lists[i]);
	link_search_free(attempt->links);
	free(attempt->clues.items);
	free(attempt->sieve);
	free(attempt->began);
	free(attempt->readers.items);
	free(attempt);
}

/* No two records began at the same time. */
bool attempt_is_for(const struct attempt *attempt, const reader_array *readers)
{
	if (readers->count != attempt->readers.count)
		return false;
	for (size_t i = 0; i < readers->count; i++) {
		if (readers->items[i]->began != attempt->began[i])
			return false;
	}
	return true;
}

static bool list_files(void *files, UNUSED unsigned step)
{
	return file_list_build(files);
}

static bool follow_links(void *links, UNUSED unsigned step)
{
	return link_search_step(links);
}

static bool guess(void *context, UNUSED unsigned step)
{
	struct attempt *attempt = context;

	attempt->is_solved = guesser_guess(&attempt->guesser);
	return attempt->is_solved || !guesser_has_guesses(&attempt->guesser);
}

static bool trace_parent(void *guesser, UNUSED unsigned step)
{
	guesser_trace(guesser);
	return !guesser_can_trace(guesser);
}

static bool look_for_split(void *context, UNUSED unsigned step)
{
	struct split_search *split = context;

	split_search_step(split);
	return split->verdict != SPLIT_UNDECIDED;
}

static bool try_survivors(void *context, const uint32_t *seeds, size_t count)
{
	struct attempt *attempt = context;
	struct lineage *lineage = &attempt->guesser.lineage;
	struct finding finding;

	if (clues_try_seeds(&attempt->clues, seeds, count, &finding) &&
	    !atomic_exchange(&attempt->is_solved, true)) {
		lineage->finding = finding;
		if (lineage->parentage == PARENT_KNOWN)
			lineage->parentage = PARENT_UNKNOWN;
	}
	return attempt->is_solved;
}

static bool sieve(void *context, unsigned step)
{
	struct attempt *attempt = context;

	return sieve_part(attempt->sieve, (attempt->round.first_part + step) % SIEVE_PARTS,
	                  try_survivors, attempt);
}

/* Puts the slice's likely sizes before the whole lists. */
static void adopt_split(struct attempt *attempt)
{
	struct dataset slice = {attempt->candidates[0].dataset.files, attempt->split.permutation,
	                        0};
	uint32_t sizes[MAX_SPLIT_SIZES];
	unsigned size_count = split_sizes(&attempt->split, sizes);

	permutation_join(slice.split, &attempt->context->permutations);
	drop_candidates(attempt);
	for (unsigned i = 0; i < size_count; i++) {
		slice.count = sizes[i];
		add_candidate(attempt, slice, true);
	}
	add_list_candidates(attempt, size_count == 0);
	guesser_rewind(&attempt->guesser);
	attempt->has_new_split = false;
}

static int catch_up(struct attempt *attempt)
{
	int status = 0;

	if (attempt->has_new_lists) {
		reset_split(attempt);
		drop_candidates(attempt);
		add_list_candidates(attempt, true);
		attempt->has_new_lists = false;
	}
	if (attempt->has_new_split)
		adopt_split(attempt);
	attempt->clues.count = 0;
	for (unsigned i = 0; i < attempt->candidate_count && status == 0; i++) {
		status = candidate_update(&attempt->candidates[i]);
		if (status == 0)
			status = candidate_add_clues(&attempt->candidates[i], i, &attempt->clues);
	}
	return status;
}

static bool begin_round(struct attempt *attempt, enum tier last_tier)
{
	if (!attempt->sieve)
		attempt->sieve = malloc(sizeof(*attempt->sieve));
	return attempt->sieve &&
	       layouts_begin_round(&attempt->layouts, last_tier, attempt->sieve, &attempt->round);
}

static bool may_be_split(const struct attempt *attempt)
{
	const struct candidate *first = &attempt->candidates[0];

	return attempt->split.verdict == SPLIT_UNDECIDED && !first->dataset.split &&
	       !find_precedent(attempt, &first->dataset) &&
	       candidate_read_count(first) >= SPLIT_READS;
}

struct search *attempt_work(struct attempt *attempt, struct task *task, enum effort effort)
{
	const uint32_t quickly_split_files = 1 << 21;

	if (attempt->is_over)
		return NULL;
	if (attempt->has_new_links)
		survey_again(attempt);
	attempt->has_new_links = false;
	for (; is_time_to_survey(attempt); attempt->surveys_done++)
		survey_again(attempt);
	for (unsigned i = 0; i < MAX_RULES; i++) {
		if (attempt->lists[i] && !file_list_is_built(attempt->lists[i]))
			return task_begin(task, list_files, attempt->lists[i], true);
	}
	if (catch_up(attempt) < 0)
		return NULL;
	if (attempt->clues.count > 0 && guesser_has_guesses(&attempt->guesser))
		return task_begin(task, guess, attempt, true);
	if (effort == EFFORT_GUESS)
		return NULL;
	if (begin_link_search(attempt))
		return task_begin(task, follow_links, attempt->links, true);
	if (attempt->clues.count == 0)
		return NULL;
	attempt->is_splitting = may_be_split(attempt) &&
	                        (attempt->candidates[0].dataset.count <= quickly_split_files ||
	                         effort == EFFORT_ALL);
	if (attempt->is_splitting)
		return task_begin(task, look_for_split, &attempt->split, true);
	if (effort == EFFORT_ALL && guesser_can_trace(&attempt->guesser))
		return task_begin(task, trace_parent, &attempt->guesser, true);
	if (begin_round(attempt, effort == EFFORT_ALL ? TIER_ANY : TIER_USUAL))
		return task_begin(task, sieve, attempt, false);
	return NULL;
}

static void collect_split(struct attempt *attempt)
{
	const struct split_search *split = &attempt->split;

	attempt->has_new_split = split->verdict == SPLIT_SHUFFLED;
	if (split->verdict != SPLIT_IN_ORDER && split->verdict != SPLIT_STRIDED)
		return;
	attempt->guesser.lineage.finding = (struct finding){
		.seeding = split->verdict == SPLIT_STRIDED ? SEEDED_BY_EPOCH : SEEDED_SPLIT,
		.seed = common_seeds[split->seeds_tried],
		.generator = *permutation_origin(split->permutation),
	};
	attempt->is_solved = true;
}

const struct lineage *attempt_collect(struct attempt *attempt, const struct task *task)
{
	struct lineage *lineage = &attempt->guesser.lineage;

	attempt->is_splitting = false;
	if (task->work == sieve) {
		layouts_end_round(&attempt->layouts, attempt->sieve, attempt->round,
		                  task_steps_done(task));
		if (!attempt->has_failed && layouts_have_tried(&attempt->layouts, TIER_USUAL)) {
			attempt->has_failed = attempt->guesser.is_thorough = true;
			guesser_rewind(&attempt->guesser);
		}
	} else if (task->work == follow_links && task->is_over) {
		link_search_report(attempt->links, attempt->link_model, &attempt->linked);
		link_search_free(TAKE(attempt->links));
		attempt->has_new_links = true;
	} else if (task->work == look_for_split) {
		collect_split(attempt);
	}
	if (!attempt->is_solved)
		return NULL;
	attempt->is_over = true;
	attempt->has_failed = false;
	lineage->count = attempt->candidates[lineage->finding.dataset].dataset.count;
	return lineage;
}

const struct dataset *attempt_dataset(const struct attempt *attempt, unsigned number)
{
	return number < attempt->candidate_count ? &attempt->candidates[number].dataset : NULL;
}

bool attempt_is_substantial(const struct attempt *attempt)
{
	return attempt->candidate_count > 0 &&
	       candidate_read_count(attempt->candidates) > SIEVE_LAG;
}

bool attempt_has_failed(const struct attempt *attempt)
{
	return attempt->has_failed;
}

bool attempt_is_exhausted(const struct attempt *attempt)
{
	return attempt->is_over || layouts_have_tried(&attempt->layouts, TIER_ANY) ||
	       (attempt->surveys_done > 1 && !attempt->has_new_lists &&
	        attempt->candidate_count == 0);
}

/* The same processes go on into the next epoch. It shows as a repeat, when most has been read. */
bool attempt_sees_new_epoch(struct attempt *attempt, uint32_t node)
{
	const struct dataset *dataset = attempt_dataset(attempt, 0);
	uint32_t item = dataset ? dataset_item(dataset, node) : NO_ITEM;
	bool is_complete;

	if (item & ITEM_UNSURE)
		return false;
	if (!attempt->seen)
		attempt->seen = calloc(DIVIDE_UP(dataset->count, 8), 1);
	if (!attempt->seen)
		return false;
	if (!(attempt->seen[item / 8] >> item % 8 & 1)) {
		attempt->seen[item / 8] |= 1 << item % 8;
		attempt->seen_count++;
		return false;
	}
	/* After part of an epoch, the first repeat comes a few reads late. The next will not. */
	is_complete = attempt->seen_count >= dataset->count / 4 * 3;
	if (attempt->seen_count >= dataset->count / 64) {
		free(TAKE(attempt->seen));
		attempt->seen_count = 0;
	}
	return is_complete;
}

uint64_t attempt_bytes(const struct attempt *attempt)
{
	uint64_t bytes = sizeof(*attempt) + (attempt->sieve ? sizeof(*attempt->sieve) : 0) +
	                 layouts_bytes(&attempt->layouts);

	for (unsigned i = 0; i < attempt->candidate_count; i++)
		bytes += candidate_read_count(&attempt->candidates[i]) * sizeof(uint32_t);
	if (attempt->seen)
		bytes += attempt->candidates[0].dataset.count / 8;
	if (attempt->is_splitting)
		bytes += 2 * sizeof(uint32_t) * attempt->candidates[0].dataset.count;
	return bytes;
}
