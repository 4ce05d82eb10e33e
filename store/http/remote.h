/* One object on S3 or a web server, and calls to it that outlast faults. Any thread may call. */
#pragma once

#include <semaphore.h>
#include <stdatomic.h>

#include "store/http/web_address.h"
#include "store/s3/s3_signature.h"

#define REMOTE_MAX_HEADERS 2

struct remote;

/* The caller zeroes a call, fills in its first part, and leaves it alone until done(). */
struct remote_call {
	const char *method;
	const char *query; /* sorted and encoded, or NULL */
	const char *headers[REMOTE_MAX_HEADERS];
	const void *body;
	size_t body_bytes;
	struct http_range range;
	bool may_be_slow; /* the server may think for long, so silence is no stall */
	bool is_brief;    /* gets seconds, not the whole patience */
	/* Optional. Once this is set, remote_perform() ends its wait with remote_cancel(). */
	const atomic_int *interrupted;
	/*
	 * Optional. Sees every reply of 2xx, whole or cut short, and may change the range. Returns
	 * 0 if the call is complete, -EAGAIN for another attempt, or another errno with its cause.
	 */
	int (*check)(struct remote_call *call, struct error *error);
	/* Runs on one of the remote's threads. It may submit, but not wait. */
	void (*done)(struct remote_call *call);

	/* 0 after a reply of 2xx; -ETIMEDOUT once patience has run out. */
	int status;
	struct error error;
	struct http_exchange exchange; /* the last, with its reply */

	/* The remote's. */
	struct remote *remote;
	sem_t finished;
	struct job job;
	struct web_route route;
	struct aws_keys keys;
	struct s3_signature signature;
	char *url;
	unsigned attempts;
	unsigned failures; /* since progress_ns */
	uint64_t progress_ns, deadline_ns;
};

struct remote_counters {
	uint64_t requests, retries, bytes;
};

/* Sends nothing to the object's server yet. */
int remote_open(const char *location, const struct store_options *options, struct remote **out,
                struct error *error);

/* Ends the calls that are under way, and all later ones until it is resumed. */
void remote_cancel(struct remote *remote);

/* The credentials are not reloaded any more. */
void remote_resume(struct remote *remote);

/* No call may be under way. */
void remote_close(struct remote *remote);
DEFINE_AUTO(remote, remote_close);

/* The location without its secrets. */
const char *remote_name(const struct remote *remote);
bool remote_is_s3(const struct remote *remote);
struct remote_counters remote_count(struct remote *remote);

/*
 * Until the server has accepted a first call, a refusal is taken for a mistake in the settings
 * and fails at once. So calls come one at a time until then.
 */
void remote_submit(struct remote *remote, struct remote_call *call);

/* Submits and waits. Returns the call's status. */
int remote_perform(struct remote *remote, struct remote_call *call);

/* Frees the reply. */
void remote_call_release(struct remote_call *call);
#define AUTO_CALL __attribute__((cleanup(remote_call_release))) struct remote_call
