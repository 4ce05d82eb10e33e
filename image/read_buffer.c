#include "image/read_buffer.h"

#include <sys/mman.h>

static void wake(struct store_request *request)
{
	sem_post(&CONTAINER_OF(request, struct read_buffer, request)->finished);
}

/* Mapped, because malloc() would keep a large buffer in each thread's arena. */
static int reserve(struct read_buffer *buffer, size_t bytes)
{
	if (bytes <= buffer->capacity_bytes)
		return 0;
	read_buffer_release(buffer);

	void *memory =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return error_no_memory(&buffer->request.error);
	buffer->request.buffer = memory;
	buffer->capacity_bytes = bytes;
	return 0;
}

void read_buffer_start(struct read_buffer *buffer, struct store *store, uint64_t offset,
                       size_t length, unsigned flags)
{
	struct store_request *request = &buffer->request;

	request->status = reserve(buffer, ROUND_UP(length, STORE_ALIGNMENT) + 2 * STORE_ALIGNMENT);
	request->offset = offset;
	request->length = length;
	request->flags = flags;
	request->done = wake;
	request->data = request->buffer;
	if (request->status < 0 || length == 0)
		return;
	sem_init(&buffer->finished, 0, 0);
	buffer->pending = true;
	store_submit(store, request);
}

int read_buffer_wait(struct read_buffer *buffer)
{
	if (buffer->pending) {
		TEMP_FAILURE_RETRY(sem_wait(&buffer->finished));
		sem_destroy(&buffer->finished);
		buffer->pending = false;
	}
	return buffer->request.status;
}

int read_buffer_fill(struct read_buffer *buffer, struct store *store, uint64_t offset,
                     size_t length, unsigned flags)
{
	read_buffer_start(buffer, store, offset, length, flags);
	return read_buffer_wait(buffer);
}

void read_buffer_release(struct read_buffer *buffer)
{
	read_buffer_wait(buffer);
	if (buffer->request.buffer)
		munmap(buffer->request.buffer, buffer->capacity_bytes);
	buffer->request.buffer = NULL;
	buffer->capacity_bytes = 0;
}
