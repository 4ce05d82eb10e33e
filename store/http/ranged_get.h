/* A GET for a range of one version of an object, which goes on from where an attempt broke off. */
#pragma once

#include "store/http/remote.h"
#include "store/request.h"

struct object_version {
	uint64_t size;
	uint32_t stamp;     /* 0: any version of that size will do */
	uint64_t head_hash; /* of its first bytes, which only a reader knows; or 0 */
};

/* Of the object whose start this reply brings. Fails if the server does not serve ranges. */
int ranged_get_version(const struct http_reply *reply, struct object_version *version,
                       struct error *error);

struct ranged_get {
	struct remote *remote;
	const char *key; /* as in a remote_call. It is copied */
	struct object_version version;
	const atomic_int *cancelled;
	/* The status is -ENOENT if the object has gone, and -ESTALE if it is another by now. */
	void (*finish)(struct store_request *request, int status);
};

/* Fills the request's buffer, or else its error with the cause alone. False if memory is short. */
bool ranged_get_submit(struct ranged_get get, struct store_request *request);
