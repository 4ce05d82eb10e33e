/* What a sampler's numbers stand for: a list of files, or the first part of a random_split(). */
#pragma once

#include "cache/predict/shuffle/file_list.h"
#include "cache/predict/shuffle/permutation.h"

/* Below this, a wrong seed could match by chance, and there are few seeks to save. */
#define MIN_DATASET_FILES 256

struct dataset {
	struct file_list *files;
	struct permutation *split; /* of all the files, inverted; or NULL */
	uint32_t count;
};

static inline struct dataset dataset_share(struct dataset dataset)
{
	file_list_share(dataset.files);
	permutation_share(dataset.split);
	return dataset;
}

static inline void dataset_put(struct dataset dataset)
{
	file_list_put(dataset.files);
	permutation_put(dataset.split);
}

static inline bool dataset_equal(const struct dataset *dataset, const struct dataset *other)
{
	return dataset->files == other->files && dataset->split == other->split &&
	       dataset->count == other->count;
}

/* The item's place among all the files. */
static inline uint32_t dataset_file(const struct dataset *dataset, uint32_t item)
{
	return dataset->split ? permutation_at(dataset->split, item) : item;
}

static inline uint32_t dataset_node(const struct dataset *dataset, uint32_t item)
{
	return file_list_node(dataset->files, dataset_file(dataset, item));
}

/* As file_list_item(). */
static inline uint32_t dataset_item(const struct dataset *dataset, uint32_t node)
{
	uint32_t file = file_list_item(dataset->files, node), item;

	if (file == NO_ITEM || !dataset->split)
		return file;
	item = permutation_position(dataset->split, file & ~ITEM_UNSURE);
	return item < dataset->count ? item | (file & ITEM_UNSURE) : NO_ITEM;
}
