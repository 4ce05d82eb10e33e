/* Runs accesses through the real planner and scheduler, on simulated storage and time. */
#pragma once

#include "cache/access.h"
#include "cache/replay/storage_model.h"
#include "cache/stats.h"
#include "cache/storage_setting.h"
#include "image/index.h"

/* Processes whose numbers differ by a multiple of this take turns. */
#define REPLAY_READERS 256

struct replay;

struct replay_options {
	enum storage_kind storage;
	uint64_t memory_bytes;
	uint64_t scratch_bytes; /* on an SSD */
	enum storage_setting setting;
	bool is_unaided;         /* each read is one request to the storage, as on loose files */
	bool search;             /* without it, only the orders that need no search are found */
	unsigned check_interval; /* as for the scheduler */
};

struct replay_result {
	uint64_t elapsed_ns;
	uint64_t unaided_ns; /* the same reads as one request each, with no cache */
	struct read_counters counters;
	uint64_t requests, seeks, bytes;
	uint64_t scratch_written_bytes;
	uint64_t capacity_bytes;
	uint64_t peak_bytes; /* of what the capacity bounds */
	bool seek_bound;
};

struct replay *replay_new(struct index *index, const struct replay_options *options);
void replay_free(struct replay *replay);
DEFINE_AUTO(replay, replay_free);

/* Begins the access as soon as its process has finished its last one. */
int replay_access(struct replay *replay, const struct access *access);

/* An open, and reads of the whole file. */
int replay_file(struct replay *replay, uint32_t node, uint32_t process, uint32_t parent);

/* For a caller that keeps several processes going, and so must not wait for any one. */
bool replay_is_reading(const struct replay *replay, uint32_t process);
uint64_t replay_now_ns(const struct replay *replay);

/* Moves on to the next event, or to @limit_ns if that comes first. */
void replay_advance(struct replay *replay, uint64_t limit_ns);

/* As planner_hint(). */
int replay_hint(struct replay *replay, void *payload, size_t length, size_t capacity,
                uint32_t process);

/* Lets all accesses so far finish. More may follow. */
struct replay_result replay_settle(struct replay *replay);
