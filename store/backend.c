#include "store/backend.h"

#include <inttypes.h>

void store_finish(struct store_request *request, int status)
{
	struct store *store = request->store;

	request->status = status;
	request->done(request);

	AUTO_LOCK(&store->lock);
	if (--store->in_flight == 0)
		pthread_cond_broadcast(&store->drained);
}

static void finish_job(struct job *job)
{
	struct store_request *request = CONTAINER_OF(job, struct store_request, job);

	store_finish(request, request->status);
}

void store_finish_soon(struct store_request *request, int status)
{
	request->status = status;
	workers_post(request->store->workers, &request->job, finish_job);
}

static int check_request(const struct store *store, struct store_request *request)
{
	if (store->cancelled)
		return error_set(&request->error, -ECANCELED, "cannot read %s", store->name);
	if (request->offset > store->size || request->length > store->size - request->offset)
		return error_say(&request->error, -EIO,
		                 "%s is truncated: it has no %zu bytes at offset %" PRIu64,
		                 store->name, request->length, request->offset);
	return 0;
}

void store_start(struct store *store, struct store_request *request,
                 void (*submit)(struct store *store, struct store_request *request))
{
	int status = check_request(store, request);

	request->store = store;
	request->data = request->buffer;
	request->was_cached = false;
	request->disk_cache_status = 0;
	pthread_mutex_lock(&store->lock);
	store->in_flight++;
	pthread_mutex_unlock(&store->lock);

	if (status < 0 || request->length == 0)
		store_finish_soon(request, status);
	else
		submit(store, request);
}

int sink_refuse_existing(const char *name, struct error *error)
{
	return error_say(error, -EEXIST, "%s exists already; --force replaces it", name);
}
