/*
 * Goes through the pieces of a file or folder, the scope, in the order of the disk; then perhaps
 * through the rest of the image. A scope costs time and memory in proportion to what it holds.
 */
#pragma once

#include "cache/schedule/piece.h"

enum walk_stage {
	WALK_SCAN, /* the scope's nodes, for their sizes and places */
	WALK_SCOPE,
	WALK_REST,
	WALK_TAIL, /* what lies behind the data, for the disk cache: tables and the index */
};

/* All zeros is ready to be started. */
struct fill_walk {
	struct index *index;
	struct store *store;
	uint32_t first, end; /* the nodes in scope */
	unsigned scope_tiers, rest_tiers;
	bool covers_all;
	uint64_t total_bytes; /* of the files that it will visit; 0 until the scan is over */
	uint64_t scanned_bytes;

	/* A small scope's files are listed and sorted. A large one's are picked from all. */
	bool is_listed;
	ARRAY(struct placed_file {
		uint64_t offset;
		uint32_t node;
	})
	files;

	enum walk_stage stage;
	uint64_t next; /* in this stage */
	struct node file;
	uint64_t next_block;
};

/* @store is asked what its disk cache lacks, if TIER_DISK is among the tiers. */
int fill_walk_start(struct fill_walk *walk, struct index *index, struct store *store,
                    const struct node *scope, unsigned scope_tiers, unsigned rest_tiers);
void fill_walk_end(struct fill_walk *walk);

/* Gives 1 with a piece, 0 for a step without one, -ENOENT at the end, or another errno. */
int fill_walk_step(struct fill_walk *walk, struct piece *piece);
