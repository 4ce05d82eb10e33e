/* Filling the cache without a prediction: when to start, and which blocks, in disk order. */
#pragma once

#include "cache/predict/predictor.h"
#include "cache/schedule/handoff.h"

#define EPOCH_MISSES 16

/* Watches for reads that look like an epoch. All zeros is ready for use. */
struct epoch_detector {
	uint32_t nodes[EPOCH_MISSES];
	unsigned count;
	unsigned jumps_in_file;
	uint64_t next_offset;
};

/* True once enough has been missed. *@scope is then the file or folder that is in use. */
bool epoch_detect(struct epoch_detector *detector, struct index *index, const struct access *access,
                  struct node *scope);

/* Goes through the blocks of a file or folder, and then optionally through all the others. */
struct fill_walk {
	uint32_t first, end; /* the nodes in scope */
	bool covers_all;
	bool with_rest;
	bool in_rest;
	uint32_t next_rank;
	uint32_t rest_from; /* the rank after the scope's last file */
	uint32_t ranks_left;
	struct node file;
	uint64_t next_block;
};

int fill_walk_start(struct fill_walk *walk, struct index *index, const struct node *scope,
                    bool with_rest);

/* Gives 0, -ENOENT at the end, or another negative errno. Holes are included. */
int fill_walk_next(struct fill_walk *walk, struct index *index, struct piece *piece);

struct fill_extent {
	uint64_t file_bytes;
	uint64_t low_offset, high_offset;
};

/* How much a walk without the rest will cover, and where in the image. */
int fill_measure(struct index *index, const struct node *scope, struct fill_extent *extent);
