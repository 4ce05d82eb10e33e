/*
 * A long stream or lap would keep the user from seeing training start. So one batch is read first,
 * seek by seek, for the worker that makes it: the first worker.
 *
 * If the stream takes minutes, each loader has such a worker. Otherwise one rank would begin its
 * step, and time out waiting for the others.
 */
#pragma once

#include "cache/access.h"
#include "cache/schedule/storage_profile.h"

struct first_worker {
	struct requester reader;
	unsigned reads;
	unsigned reads_by_others;
	unsigned reads_in_all; /* during the stream, by all who have had this place */
};

/* Set the first two fields, and leave the rest zero. */
struct first_batch {
	const struct storage_profile *storage;
	uint64_t image_bytes;
	unsigned allowance; /* of reads, for each */
	struct first_worker first;
	/* Its next read follows at once, and any other request in between would cost two seeks. */
	uint64_t expected_until_ns;

	bool stream_is_long;
	struct first_worker by_parent[32];
	unsigned parents_seen;
};

/* A stream of @stream_bytes begins. Only a mount's first one sets the allowance. */
void first_batch_begin(struct first_batch *batch, uint64_t stream_bytes);

void first_batch_note_miss(struct first_batch *batch, struct requester reader);
void first_batch_note_served(struct first_batch *batch, uint32_t process, uint64_t now_ns);

bool first_batch_includes(const struct first_batch *batch, struct requester reader);

/* Whether the very first worker is still within its allowance. */
bool first_batch_is_running(const struct first_batch *batch);
