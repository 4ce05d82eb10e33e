/*
 * A long stream or lap would keep the user from seeing training start. So one batch is read first,
 * seek by seek, for the worker that makes it: the leader.
 *
 * If the stream takes minutes, each loader has a leader. Otherwise one rank would begin its step,
 * and time out waiting for the others.
 */
#pragma once

#include "cache/requester.h"
#include "cache/schedule/storage_profile.h"

struct leader {
	struct requester reader;
	unsigned reads;
	unsigned reads_by_others;
	unsigned reads_in_all; /* during the stream, by all who have had this place */
};

/* Set @image_bytes, and leave the rest zero. */
struct leaders {
	uint64_t image_bytes;
	unsigned allowance; /* of reads, for each */
	struct leader first;
	/* Its next read follows at once, and any other request in between would cost two seeks. */
	uint64_t expected_until_ns;

	bool stream_is_long;
	struct leader by_parent[32];
	unsigned parents_seen;
};

/* A stream of @stream_bytes begins. Only a mount's first one sets the allowance. */
void leaders_allow_batch(struct leaders *leaders, const struct storage_profile *storage,
                         uint64_t stream_bytes);

void leaders_note_miss(struct leaders *leaders, struct requester reader);
void leaders_note_served(struct leaders *leaders, uint32_t process, uint64_t until_ns);

bool leaders_include(const struct leaders *leaders, struct requester reader);

/* Whether the first leader is still within its allowance. */
bool leaders_hold_the_arm(const struct leaders *leaders);
