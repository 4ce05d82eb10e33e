/*
 * Stands between libfuse and /dev/fuse, for two things that libfuse cannot do.
 *
 * Before 3.17 it never passes FUSE_CAP_PARALLEL_DIROPS on, so a loader's workers would take turns
 * at the lookups in a folder. And it cannot answer for a handler that is waiting for the index, so
 * a killed reader could not die until a stalled store came back.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct fuse_session;

/* All zeros is ready for use. */
struct channel {
	atomic_bool has_answered_init;
	atomic_uint slots_taken;
	/* The request that each thread has read last. */
	struct {
		_Atomic uint64_t number;
		_Atomic uint32_t sender;
	} slots[1024];
};

/* Between mounting and serving. The session's user data must be a struct server. */
void channel_attach(struct fuse_session *session);
