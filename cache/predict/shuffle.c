#include "cache/predict/shuffle.h"

#include <stdio.h>
#include <stdlib.h>

#include "cache/predict/shuffle/family.h"

#define MAX_FAMILIES 64
#define OPENS_PER_TIDY 4096
#define JOB_GRACE_OPENS 1000000
/* The permutations of this epoch and the next, or those of a split. */
#define BYTES_PER_FILE 12

#define FAMILY(pointer) CONTAINER_OF(pointer, struct family, link)

struct shuffle_predictor {
	struct predictor predictor;
	struct shuffle_context context;
	struct map families_by_parent;
	struct list families; /* in the order of their turns to search */
	struct task task;
	struct family *searcher; /* whose task is out */
	char explanation[384];
};

static struct shuffle_predictor *shuffle_of(struct predictor *predictor)
{
	return CONTAINER_OF(predictor, struct shuffle_predictor, predictor);
}

static void drop_family(struct shuffle_predictor *shuffle, struct family *family)
{
	map_remove(&shuffle->families_by_parent, &family->parent);
	family_free(family);
}

/* Many short programs must not push out a training job, so that counts as seen later. */
static uint64_t worth_of(const struct family *family)
{
	return family->last_seen + (list_is_empty(&family->loaders) ? 0 : JOB_GRACE_OPENS);
}

static struct family *get_family(struct shuffle_predictor *shuffle, uint32_t parent)
{
	struct map_entry *entry = map_find(&shuffle->families_by_parent, parent);
	struct family *family, *least = NULL;

	if (entry)
		return CONTAINER_OF(entry, struct family, parent);
	LIST_FOR_EACH(link, &shuffle->families) {
		if (FAMILY(link) != shuffle->searcher &&
		    (!least || worth_of(FAMILY(link)) < worth_of(least)))
			least = FAMILY(link);
	}
	if (least && shuffle->families_by_parent.count == MAX_FAMILIES)
		drop_family(shuffle, least);
	family = family_new(&shuffle->context, parent);
	if (!family)
		return NULL;
	if (map_insert(&shuffle->families_by_parent, &family->parent) < 0) {
		family_free(family);
		return NULL;
	}
	list_append(&shuffle->families, &family->link);
	return family;
}

static void observe(struct predictor *predictor, const struct access *access,
                    UNUSED struct list *offers)
{
	struct shuffle_predictor *shuffle = shuffle_of(predictor);
	struct family *family;

	if (access->kind != ACCESS_OPEN)
		return;
	shuffle->context.now++;
	family = get_family(shuffle, access->parent);
	if (family)
		family_observe(family, access);
	if (shuffle->context.now % OPENS_PER_TIDY != 0)
		return;
	LIST_FOR_EACH(link, &shuffle->families) {
		if (FAMILY(link) != shuffle->searcher)
			family_tidy(FAMILY(link));
	}
}

static void collect(struct shuffle_predictor *shuffle)
{
	if (shuffle->task.state != TASK_RELEASED)
		return;
	family_collect(shuffle->searcher, &shuffle->task);
	shuffle->task.state = TASK_IDLE;
	shuffle->searcher = NULL;
}

static struct order *take_order(struct predictor *predictor)
{
	struct shuffle_predictor *shuffle = shuffle_of(predictor);

	collect(shuffle);
	LIST_FOR_EACH(link, &shuffle->families) {
		struct order *order = family_take_order(FAMILY(link));

		if (order)
			return order;
	}
	return NULL;
}

static uint64_t memory_bytes(struct predictor *predictor)
{
	struct shuffle_predictor *shuffle = shuffle_of(predictor);
	uint64_t bytes = sizeof(*shuffle) + file_list_pool_bytes(&shuffle->context.file_lists) +
	                 permutation_pool_bytes(&shuffle->context.permutations);

	LIST_FOR_EACH(link, &shuffle->families)
		bytes += family_bytes(FAMILY(link));
	return bytes;
}

/* Everyone's cheap work comes before anyone's dear work, and equals take turns. */
static struct search *take_search(struct predictor *predictor)
{
	struct shuffle_predictor *shuffle = shuffle_of(predictor);

	collect(shuffle);
	if (memory_bytes(predictor) > shuffle->context.limit_bytes)
		return NULL;
	for (enum effort effort = 0; effort < EFFORT_COUNT; effort++) {
		LIST_FOR_EACH(link, &shuffle->families) {
			struct family *family = FAMILY(link);
			struct search *search =
				family->has_news ? family_work(family, &shuffle->task, effort)
						 : NULL;

			if (search) {
				shuffle->searcher = family;
				list_remove(link);
				list_append(&shuffle->families, link);
				return search;
			}
			family->has_news &= effort != EFFORT_ALL;
		}
	}
	return NULL;
}

static const char *explain_family(struct shuffle_predictor *shuffle, const struct family *family)
{
	const struct dataset *dataset =
		family->attempt ? attempt_dataset(family->attempt, 0) : NULL;
	const char *advice = "`stridefs run` lets the script tell its order";
	char root[PATH_MAX];

	if (!dataset && family_has_given_up(family) &&
	    index_summary(shuffle->context.index)->file_count >= shuffle->context.max_files)
		snprintf(shuffle->explanation, sizeof(shuffle->explanation),
		         "with this memory, only a shuffle of under %u files is sought; %s",
		         shuffle->context.max_files, advice);
	else if (!dataset ||
	         index_path(shuffle->context.index, file_list_rule(dataset->files)->root, root) < 0)
		snprintf(
			shuffle->explanation, sizeof(shuffle->explanation), "%s; %s",
			family_has_given_up(family)
				? "the files read are not an ImageFolder or a folder of one extension"
				: "the shuffle's seed is sought only while readers wait",
			advice);
	else if (family_has_given_up(family))
		snprintf(
			shuffle->explanation, sizeof(shuffle->explanation),
			"the reads are no plain PyTorch shuffle of the %u files in \"%.120s\": the script "
			"may leave files out, or have a list or a sampler of its own; %s",
			dataset->count, root, advice);
	else
		snprintf(
			shuffle->explanation, sizeof(shuffle->explanation),
			"seeking the seed of a shuffle of the %u files in \"%.120s\", which takes about "
			"a thousand reads; %s at once",
			dataset->count, root, advice);
	return shuffle->explanation;
}

static const char *explain(struct predictor *predictor)
{
	struct shuffle_predictor *shuffle = shuffle_of(predictor);
	struct family *latest = NULL;

	LIST_FOR_EACH(link, &shuffle->families) {
		if (family_is_blind(FAMILY(link)) &&
		    (!latest || FAMILY(link)->last_seen > latest->last_seen))
			latest = FAMILY(link);
	}
	return latest ? explain_family(shuffle, latest) : NULL;
}

static void free_predictor(struct predictor *predictor)
{
	struct shuffle_predictor *shuffle = shuffle_of(predictor);

	LIST_FOR_EACH(link, &shuffle->families)
		drop_family(shuffle, FAMILY(link));
	map_clear(&shuffle->families_by_parent, NULL);
	free(shuffle);
}

struct predictor *shuffle_predictor_new(struct index *index, uint64_t limit_bytes)
{
	struct shuffle_predictor *shuffle = calloc(1, sizeof(*shuffle));

	if (!shuffle)
		return NULL;
	shuffle->predictor = (struct predictor){
		.observe = observe,
		.take_order = take_order,
		.free = free_predictor,
		.take_search = take_search,
		.explain = explain,
		.memory_bytes = memory_bytes,
	};
	shuffle->context.index = index;
	shuffle->context.limit_bytes = limit_bytes;
	shuffle->context.max_files = MIN(limit_bytes / BYTES_PER_FILE, PERMUTATION_LIMIT);
	list_init(&shuffle->context.file_lists);
	list_init(&shuffle->context.permutations);
	list_init(&shuffle->families);
	return &shuffle->predictor;
}
