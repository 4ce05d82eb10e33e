/*
 * The processes that have one parent: the workers of a script's loaders, or the ranks and jobs that
 * read without workers. It tells which of them belong to which loader.
 */
#pragma once

#include "cache/predict/shuffle/attempt.h"

struct family {
	struct map_entry parent;
	struct list link;
	struct shuffle_context *context;
	uint64_t last_seen;

	struct map readers_by_process;
	struct list readers; /* the one seen longest ago first */
	struct list loaders;
	struct attempt *attempt;
	bool has_news; /* there may be more to search for than when last asked */

	/* After an attempt has failed, only cheap guesses are made for some epochs. */
	uint32_t failed_root;
	unsigned failures;
	unsigned resting_epochs;
	bool was_solved;
};

struct family *family_new(struct shuffle_context *context, uint32_t parent);
void family_free(struct family *family);

void family_observe(struct family *family, const struct access *access);
struct order *family_take_order(struct family *family);

/* These three may not be called while a task of the family is out. */
struct search *family_work(struct family *family, struct task *task, enum effort effort);
void family_collect(struct family *family, const struct task *task);
/* Lets go of what has long been idle. */
void family_tidy(struct family *family);

bool family_is_blind(struct family *family);
bool family_has_given_up(const struct family *family);
uint64_t family_bytes(struct family *family);
