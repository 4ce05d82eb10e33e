#include "store/store.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <semaphore.h>
#include <string.h>

#include "store/backend.h"

#define MAX_THREADS 64

bool store_is_url(const char *location)
{
	return fnmatch("[a-z]*([a-z0-9+.-])://*", location, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

int store_open(const char *location, const struct store_options *options, struct store **out,
               struct error *error)
{
	struct store *origin;
	int status = store_is_url(location) ? remote_store_open(location, options, &origin, error)
	                                    : file_store_open(location, options, &origin, error);

	if (status < 0)
		return status;
	if (options->cache_dir)
		return disk_cache_open(origin, options, out, error);
	*out = origin;
	return 0;
}

int store_init(struct store *store, const struct store_operations *operations, const char *name,
               struct error *error)
{
	int status;

	store->operations = operations;
	pthread_mutex_init(&store->lock, NULL);
	pthread_cond_init(&store->drained, NULL);
	store->name = strdup(name);
	if (!store->name)
		return error_no_memory(error);
	status = workers_create(MAX_THREADS, &store->workers);
	return status < 0 ? error_set(error, status, "cannot start a thread") : 0;
}

void store_cancel(struct store *store)
{
	store->cancelled = true;
	if (store->operations->cancel)
		store->operations->cancel(store);
}

void store_close(struct store *store)
{
	if (!store)
		return;
	pthread_mutex_lock(&store->lock);
	while (store->in_flight > 0)
		pthread_cond_wait(&store->drained, &store->lock);
	pthread_mutex_unlock(&store->lock);

	store->operations->close(store);
	workers_destroy(store->workers);
	free(store->name);
	free(store);
}

const char *store_name(const struct store *store)
{
	return store->name;
}

const char *store_engine(const struct store *store)
{
	return store->engine;
}

bool store_is_remote(const struct store *store)
{
	return store->is_remote;
}

uint64_t store_size(const struct store *store)
{
	return store->size;
}

void store_count(struct store *store, struct store_counters *counters)
{
	*counters = (struct store_counters){
		.requests = store->requests,
		.bytes = store->bytes,
		.retries = store->retries,
		.page_cache_bytes = store->page_cache_bytes,
	};
	if (store->operations->count)
		store->operations->count(store, counters);
}

int store_attach_disk_cache(struct store *store, const uint64_t identity[2], struct error *error)
{
	return store->operations->attach ? store->operations->attach(store, identity, error) : 0;
}

bool store_has_disk_cache(const struct store *store)
{
	return store->has_disk_cache;
}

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

void store_submit(struct store *store, struct store_request *request)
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
		store->operations->submit(store, request);
}

uint8_t *store_allocate_buffer(size_t length)
{
	return aligned_alloc(STORE_ALIGNMENT,
	                     ROUND_UP(length, STORE_ALIGNMENT) + 2 * STORE_ALIGNMENT);
}

struct awaited_request {
	struct store_request request;
	sem_t finished;
};

static void wake_reader(struct store_request *request)
{
	sem_post(&CONTAINER_OF(request, struct awaited_request, request)->finished);
}

int store_read(struct store *store, uint64_t offset, size_t length, void *data, struct error *error)
{
	AUTO_FREE uint8_t *buffer = store_allocate_buffer(MIN(length, store->size));
	struct awaited_request awaited = {
		.request = {.offset = offset,
	                    .length = length,
	                    .buffer = buffer,
	                    .done = wake_reader},
	};

	if (!buffer)
		return error_no_memory(error);
	sem_init(&awaited.finished, 0, 0);
	store_submit(store, &awaited.request);
	TEMP_FAILURE_RETRY(sem_wait(&awaited.finished));
	sem_destroy(&awaited.finished);

	if (awaited.request.status < 0)
		return error_say(error, awaited.request.status, "%s",
		                 awaited.request.error.message);
	memcpy(data, awaited.request.data, length);
	return 0;
}
