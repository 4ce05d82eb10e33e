#include "image/fetch.h"

#include <sys/mman.h>

static void wake(struct store_request *request)
{
	sem_post(&CONTAINER_OF(request, struct fetch, request)->finished);
}

/* Mapped, because malloc() would keep a large buffer in each thread's arena. */
static int reserve(struct fetch *fetch, size_t bytes)
{
	if (bytes <= fetch->buffer_bytes)
		return 0;
	fetch_release(fetch);

	void *buffer =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (buffer == MAP_FAILED)
		return error_no_memory(&fetch->request.error);
	fetch->request.buffer = buffer;
	fetch->buffer_bytes = bytes;
	return 0;
}

void fetch_start(struct fetch *fetch, struct store *store, uint64_t offset, size_t length,
                 unsigned flags)
{
	struct store_request *request = &fetch->request;

	request->status = reserve(fetch, ROUND_UP(length, STORE_ALIGNMENT) + 2 * STORE_ALIGNMENT);
	request->offset = offset;
	request->length = length;
	request->flags = flags;
	request->done = wake;
	request->data = request->buffer;
	if (request->status < 0 || length == 0)
		return;
	sem_init(&fetch->finished, 0, 0);
	fetch->pending = true;
	store_submit(store, request);
}

int fetch_wait(struct fetch *fetch)
{
	if (fetch->pending) {
		TEMP_FAILURE_RETRY(sem_wait(&fetch->finished));
		sem_destroy(&fetch->finished);
		fetch->pending = false;
	}
	return fetch->request.status;
}

int fetch_now(struct fetch *fetch, struct store *store, uint64_t offset, size_t length,
              unsigned flags)
{
	fetch_start(fetch, store, offset, length, flags);
	return fetch_wait(fetch);
}

void fetch_release(struct fetch *fetch)
{
	fetch_wait(fetch);
	if (fetch->request.buffer)
		munmap(fetch->request.buffer, fetch->buffer_bytes);
	fetch->request.buffer = NULL;
	fetch->buffer_bytes = 0;
}
