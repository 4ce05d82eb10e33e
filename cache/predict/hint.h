/*
 * Orders that a training process announces, through the hook that `stridefs run` installs.
 * hint_protocol.h describes the messages.
 */
#pragma once

#include <stddef.h>

#include "cache/predict/hint_protocol.h"

struct hint_sender {
	uint32_t process, parent; /* as an access would name them */
	uint16_t folder_mode;     /* the permissions that a folder needs to show it its names */
};

struct hint_context {
	struct hint_sender sender;
	uint64_t cache_bytes; /* the room for data that are due */
	uint64_t usual_cache_bytes;
	bool data_fit;
	bool is_inferred;

	/* Set by a request that brings them. */
	bool has_steps;
	struct hint_steps steps;
};

/* NULL if memory is short. */
struct predictor *hint_predictor_new(struct index *index);

/*
 * Takes the untrusted request in @payload, and writes a reply of at most @capacity bytes over it.
 * Returns the reply's length or a negative errno. Called on the predictors' thread; take_order()
 * follows, before the sender is answered.
 */
int hint_receive(struct predictor *predictor, void *payload, size_t length, size_t capacity,
                 struct hint_context *context);
