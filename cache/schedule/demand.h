/* A read, as the blocks that it needs. */
#pragma once

#include "cache/predict/predictor.h"
#include "cache/schedule/handoff.h"
#include "cache/schedule/plan_set.h"

/* A first read of a file up to this size brings the rest of it. */
#define WHOLE_FILE_BYTES (4 * MIB)
#define MAX_READ_BYTES MIB
/* The blocks of a foreign image can be as small as 4 KiB. */
#define MAX_DEMAND_BLOCKS (MAX_READ_BYTES / 4096 + 1)

/* One read. The reader needs the first blocks, and would like the others. */
struct demand {
	struct requester reader;
	uint32_t node;
	uint32_t length;
	uint64_t offset;
	unsigned needed;
	unsigned count;
	bool fresh; /* an earlier copy failed its checksum */
	struct piece pieces[MAX_DEMAND_BLOCKS];

	/* Set by the scheduler. */
	struct block_entry *entries[MAX_DEMAND_BLOCKS]; /* NULL for a hole */
	int status;
	bool missed;
	bool predicted;
	bool exact; /* a larger fetch has failed it */
	struct plan *plan;
	struct list link; /* among the waiting */
	uint64_t start_ns;
};

/* The range must lie in the file, and be at most MAX_READ_BYTES. May block on the index. */
int demand_look_up(struct demand *demand, struct index *index, const struct node *file,
                   uint64_t offset, uint32_t length);

/* Replaces needed piece @i by those of its slices that the read covers, if they have room. */
void demand_slice(struct demand *demand, unsigned i);

#define NO_OFFSET UINT64_MAX

/* Where the block lies that a read of this file would need first. May block on the index. */
uint64_t demand_first_offset(struct index *index, const struct node *file);

/* What the predictors see of a demand that has begun. */
struct access demand_access(const struct demand *demand);

bool demand_needs_any(const struct demand *demand, enum entry_state state);

/* Until it is false, the blocks needed are neither ready nor failed. */
static inline bool demand_is_waiting(const struct demand *demand)
{
	return !list_is_empty(&demand->link);
}
