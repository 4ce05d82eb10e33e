/*
 * A server, and calls to it that outlast faults. Any thread may call. Each kind of server embeds a
 * struct remote, and brings its addresses and credentials as operations.
 */
#pragma once

#include <semaphore.h>
#include <stdatomic.h>

#include "base/cleanup.h"
#include "base/list.h"
#include "store/http/http.h"
#include "store/http/range_cache.h"
#include "store/http/rate_limit.h"
#include "store/options.h"
#include "store/request.h"

#define REMOTE_MAX_HEADERS 2
#define REMOTE_SEND_AGAIN 1

/* The way of a call through redirects. The kind's steer() writes it. */
struct remote_route {
	char *url; /* of the latest redirect, or NULL */
	unsigned redirects;
	unsigned generation; /* of the remembered target that it went to, or 0 */
	bool has_resolved;
};

#define REMOTE_THINKS_LONG_S 86400 /* so that the patience is the bound */

/* The caller zeroes a call, fills in its first part, and leaves it alone until done(). */
struct remote_call {
	const char *method;
	const char *key;   /* on S3: encoded, in place of the address's; or NULL */
	const char *query; /* sorted and encoded, or NULL */
	struct http_header headers[REMOTE_MAX_HEADERS];
	const void *body;
	size_t body_bytes;
	struct http_range range;
	size_t max_text_bytes; /* as in an http_request */
	/* Silence for this long is no stall, nor twice that at the next attempt. */
	unsigned think_s;
	bool is_brief;      /* gets seconds, not the whole patience */
	uint64_t cache_tag; /* as for range_cache_divert(); 0 if the origin must answer */
	/* Optional. Once this is set, the call ends with -ECANCELED within a tenth of a second. */
	const atomic_int *cancelled;
	/*
	 * Optional. Sees every reply of 2xx, whole or cut short, and may change the range. Returns
	 * 0 if the call is complete, -EAGAIN for another attempt, or another errno with its cause.
	 */
	int (*check)(struct remote_call *call, struct error *error);
	/* Runs on the remote's thread. It may submit, but not wait. */
	void (*done)(struct remote_call *call);

	/* 0 after a reply of 2xx; -ETIMEDOUT once patience has run out. */
	int status;
	struct error error;
	struct http_exchange exchange; /* the last, with its reply */

	/* The remote's. */
	struct remote *remote;
	struct list link;
	sem_t finished;
	struct remote_route route;
	bool is_at_cache;
	unsigned attempts;
	unsigned failures; /* since progress_ns */
	uint64_t progress_ns, due_ns, deadline_ns;
	/* The attempt has stalled if it takes stall_ns to move stall_bytes past the checkpoint. */
	uint64_t stall_ns, stall_bytes, checkpoint_ns, checkpoint_bytes;
};

/* The first two run on the remote's thread, so what they share needs no lock. */
struct remote_operations {
	/* Gives an attempt its URL and credentials, just before it starts. False if memory is
	 * short. */
	bool (*prepare)(struct remote_call *call, struct http_request *request);
	/*
	 * Optional. Has the last word on an attempt's @status: 0 for a reply of 2xx, -EAGAIN for a
	 * fault that may pass, or another errno. It may also yield REMOTE_SEND_AGAIN, for no fault.
	 */
	int (*steer)(struct remote_call *call, int status);
	/* Optional. Frees all that the kind added, also to a remote that is half opened. */
	void (*close)(struct remote *remote);
	const char *server; /* what messages call it */
};

/* The first member of each kind's own struct, which comes from calloc(). */
struct remote {
	/* The kind sets these two, and may open the third. */
	const struct remote_operations *operations;
	char *name; /* the location without its secrets */
	struct range_cache cache;

	uint64_t patience_ns;
	_Atomic uint64_t requests, retries, bytes;
	pthread_t thread;
	atomic_bool is_running;
	pthread_mutex_t lock;
	struct list submitted;

	/* The thread's own. */
	struct http_client *client;
	struct list waiting, running;
	unsigned running_count;
	struct rate_limit rate;
	bool is_established; /* the server has accepted a call */
	uint64_t usual_wait_ns, usual_bytes_per_s;
	uint64_t outage_until_ns;
};

/* Sends nothing yet. @profile_ca_bundle is that of an AWS profile, or NULL. */
int remote_start(struct remote *remote, const struct store_options *options,
                 const char *profile_ca_bundle, struct error *error);

/* No call may be under way. */
void remote_close(struct remote *remote);
DEFINE_AUTO(remote, remote_close);

/*
 * Until the server has accepted a first call, a refusal is taken for a mistake in the settings
 * and fails at once. So calls come one at a time until then.
 */
void remote_submit(struct remote *remote, struct remote_call *call);

/* Submits and waits. Returns the call's status. */
int remote_perform(struct remote *remote, struct remote_call *call);

void remote_count(const struct remote *remote, struct store_counters *counters);

/* Frees the reply. */
void remote_call_release(struct remote_call *call);
#define AUTO_CALL __attribute__((cleanup(remote_call_release))) struct remote_call
