#include "image/excerpt.h"

#include <sys/mman.h>

static void wake(struct store_request *request)
{
	sem_post(&CONTAINER_OF(request, struct excerpt, request)->finished);
}

/* Mapped, because malloc() would keep a large buffer in each thread's arena. */
static int reserve(struct excerpt *excerpt, size_t bytes)
{
	if (bytes <= excerpt->buffer_bytes)
		return 0;
	excerpt_release(excerpt);

	void *buffer =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (buffer == MAP_FAILED)
		return error_no_memory(&excerpt->request.error);
	excerpt->request.buffer = buffer;
	excerpt->buffer_bytes = bytes;
	return 0;
}

void excerpt_start(struct excerpt *excerpt, struct store *store, uint64_t offset, size_t length,
                   unsigned flags)
{
	struct store_request *request = &excerpt->request;

	request->status = reserve(excerpt, ROUND_UP(length, STORE_ALIGNMENT) + 2 * STORE_ALIGNMENT);
	request->offset = offset;
	request->length = length;
	request->flags = flags;
	request->done = wake;
	request->data = request->buffer;
	if (request->status < 0 || length == 0)
		return;
	sem_init(&excerpt->finished, 0, 0);
	excerpt->pending = true;
	store_submit(store, request);
}

int excerpt_wait(struct excerpt *excerpt)
{
	if (excerpt->pending) {
		TEMP_FAILURE_RETRY(sem_wait(&excerpt->finished));
		sem_destroy(&excerpt->finished);
		excerpt->pending = false;
	}
	return excerpt->request.status;
}

int excerpt_read(struct excerpt *excerpt, struct store *store, uint64_t offset, size_t length,
                 unsigned flags)
{
	excerpt_start(excerpt, store, offset, length, flags);
	return excerpt_wait(excerpt);
}

void excerpt_release(struct excerpt *excerpt)
{
	excerpt_wait(excerpt);
	if (excerpt->request.buffer)
		munmap(excerpt->request.buffer, excerpt->buffer_bytes);
	excerpt->request.buffer = NULL;
	excerpt->buffer_bytes = 0;
}
