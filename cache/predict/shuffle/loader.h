/* A DataLoader whose order is known. It keeps track of its readers, and offers the orders. */
#pragma once

#include "cache/predict/shuffle/context.h"
#include "cache/predict/shuffle/guesser.h"
#include "cache/predict/shuffle/reader.h"

#define MAX_COMPANIONS (MAX_SPANS - 1)

/* How far apart a loader's workers can be, in positions of the permutation. */
#define WORKER_REACH (1 << 19)

struct loader {
	struct list link;
	struct shuffle_context *context;
	uint64_t identity;
	uint32_t parent; /* of its readers */
	uint64_t last_seen;

	struct dataset dataset;
	struct file_list *companions[MAX_COMPANIONS]; /* their files are read with the dataset's */
	unsigned companion_count;
	struct lineage lineage;
	uint32_t rank, ranks;
	uint32_t seed_step; /* from one epoch of a DistributedSampler to the next */
	uint32_t batch;     /* 0 if unknown */
	uint32_t cycle;     /* at least this many samples make a batch for every worker */

	uint32_t epoch;
	uint64_t recognised;                 /* when this epoch was */
	uint32_t progress;                   /* the furthest position read in this epoch */
	struct permutation *permutations[2]; /* of this epoch and the next, once needed */

	struct loader_order *order; /* NULL once the scheduler has let go of it */
	bool wants_order;
	uint32_t reads_without_order, patience;
};

struct loader *loader_new(struct shuffle_context *context, uint32_t parent, struct dataset dataset);
void loader_free(struct loader *loader);

/* NULL without memory. */
struct permutation *loader_permutation(struct loader *loader, unsigned epochs_ahead);
void loader_drop_permutations(struct loader *loader);

/* Either of these begins an epoch, which has no readers yet. */
void loader_begin(struct loader *loader, const struct lineage *lineage, struct place place);
void loader_repeat(struct loader *loader, uint32_t seed_step);

bool loader_has_place(const struct loader *loader, struct place place);
/* Whether @reader is too far behind to be one of its workers, and too new. */
bool loader_has_passed(const struct loader *loader, const struct reader *reader,
                       struct place place);
void loader_take_reader(struct loader *loader, struct reader *reader, struct place place);

/* Takes @files on if the reader's latest sample included one of them. */
void loader_try_companion(struct loader *loader, const struct reader *reader,
                          struct file_list *files);

/* Checks an open by one of its readers, and lets go of a reader that has left the order. */
void loader_follow(struct loader *loader, struct reader *reader, uint32_t node);

/* Its readers have read all that is below position @unread. */
struct order *loader_make_order(struct loader *loader, uint32_t owner, uint32_t unread);
