/*
 * The sieve has to know at which position of the epoch each read stands. A layout is one guess at
 * that: which processes are the loader's workers, and how large its batches are.
 *
 * Layouts come in tiers, the likeliest first. Those of a tier share their way round the seeds:
 * each joins as soon as the reads that it needs are in, and leaves when it has seen every part.
 */
#pragma once

#include "cache/predict/shuffle/candidate.h"
#include "cache/predict/shuffle/sieve.h"

enum tier {
	TIER_KNOWN, /* as in the epoch before */
	TIER_USUAL,
	TIER_ROUND,
	TIER_ANY,
	TIER_COUNT,
};

struct layout;

struct layouts {
	ARRAY(struct layout) all;
	unsigned next_part[TIER_COUNT][WAY_COUNT];
	unsigned next_way; /* they take turns */
};

/* The layouts that are sieved together. */
struct round {
	enum tier tier;
	unsigned first_part;
};

/* @known_batch may be 0. The candidate must stay where it is. */
int layouts_add(struct layouts *layouts, const struct candidate *candidate, unsigned known_batch);
void layouts_clear(struct layouts *layouts);
size_t layouts_bytes(const struct layouts *layouts);

/* Sets up @sieve for the best tier up to @last_tier that has work. False if none has. */
bool layouts_begin_round(struct layouts *layouts, enum tier last_tier, struct sieve *sieve,
                         struct round *round);
void layouts_end_round(struct layouts *layouts, const struct sieve *sieve, struct round round,
                       unsigned parts);

/* Whether some layout of @tier has been all the way round. */
bool layouts_have_tried(const struct layouts *layouts, enum tier tier);
