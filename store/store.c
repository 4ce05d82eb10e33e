#include "store/store.h"

#include <fnmatch.h>
#include <semaphore.h>
#include <string.h>

#include "store/disk_cache/disk_cache.h"

bool store_is_url(const char *location)
{
	return fnmatch("[a-z]*([a-z0-9+.-])://*", location, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

int sink_open(const char *location, const struct sink_options *options, struct sink **out,
              struct error *error)
{
	if (store_is_url(location))
		return s3_sink_open(location, options, out, error);
	return file_sink_open(location, options, out, error);
}

int store_complete(struct store *store, const struct store_options *options, struct error *error)
{
	store->cache_bytes = options->cache_bytes;
	if (options->cache_dir && !(store->cache_dir = strdup(options->cache_dir)))
		return error_no_memory(error);

	int status = workers_create(STORE_MAX_THREADS, &store->workers);

	return status < 0 ? error_set(error, status, "cannot start a thread") : 0;
}

int store_open(const char *location, const struct store_options *options, struct store **out,
               struct error *error)
{
	AUTO(store) store = NULL;
	int status = store_is_url(location) ? remote_store_open(location, options, &store, error)
	                                    : file_store_open(location, options, &store, error);

	if (status == 0)
		status = store_complete(store, options, error);
	if (status == 0)
		*out = TAKE(store);
	return status;
}

void store_cancel(struct store *store)
{
	store->cancelled = true;
}

void store_close(struct store *store)
{
	if (!store)
		return;
	pthread_mutex_lock(&store->lock);
	while (store->in_flight > 0)
		pthread_cond_wait(&store->drained, &store->lock);
	pthread_mutex_unlock(&store->lock);

	disk_cache_close(store->disk_cache);
	store->operations->close(store);
	workers_destroy(store->workers);
	free(store->cache_dir);
	free(store->name);
	free(store);
}

const char *store_name(const struct store *store)
{
	return store->name;
}

void store_rename(struct store *store, const char *name)
{
	char *copy = strdup(name);

	if (copy) {
		free(store->name);
		store->name = copy;
	}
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
	*counters = (struct store_counters){0};
	store->operations->count(store, counters);
	if (store->disk_cache)
		disk_cache_count(store->disk_cache, counters);
}

int store_attach_disk_cache(struct store *store, const uint64_t identity[2], struct error *error)
{
	return store->cache_dir ? disk_cache_open(store, identity, &store->disk_cache, error) : 0;
}

static struct disk_cache *disk_cache_at(struct store *store, uint64_t *offset)
{
	return (store->operations->part_at ? store->operations->part_at(store, offset) : store)
	        ->disk_cache;
}

bool store_has_disk_cache(struct store *store)
{
	return disk_cache_at(store, &(uint64_t){0}) != NULL;
}

/* A part that has none has nothing to be put there. */
bool store_disk_cache_holds(struct store *store, uint64_t offset, uint64_t length)
{
	struct disk_cache *cache = disk_cache_at(store, &offset);

	return !cache || disk_cache_holds(cache, offset, length);
}

uint64_t store_disk_cache_limit(struct store *store)
{
	return disk_cache_limit(disk_cache_at(store, &(uint64_t){0}));
}

int64_t store_open_scratch(struct store *store, struct scratch_file **out)
{
	return disk_cache_open_scratch(disk_cache_at(store, &(uint64_t){0}), out);
}

void store_submit(struct store *store, struct store_request *request)
{
	store_start(store, request,
	            store->disk_cache ? disk_cache_submit : store->operations->submit);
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
