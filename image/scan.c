#include "image/scan.h"

#include <string.h>
#include <xxhash.h>

#include "base/io.h"
#include "image/read_buffer.h"

/* All but one lie ahead. That one serves the duplicates of a file that straddles two chunks. */
#define CHUNKS 8

struct scan {
	struct store *store;
	uint64_t start;
	uint64_t end;
	size_t chunk_bytes;
	struct read_buffer chunks[CHUNKS];
	struct read_buffer single;
	uint8_t joined[SCAN_MAX_BYTES];
};

struct scan *scan_new(struct store *store, uint64_t start, uint64_t end, size_t buffer_bytes)
{
	struct scan *scan = calloc(1, sizeof(*scan));

	if (scan) {
		scan->store = store;
		scan->start = start;
		scan->end = end;
		scan->chunk_bytes = ROUND_DOWN(buffer_bytes / CHUNKS, SCAN_MAX_BYTES);
	}
	return scan;
}

void scan_free(struct scan *scan)
{
	if (!scan)
		return;
	for (size_t i = 0; i < CHUNKS; i++)
		read_buffer_release(&scan->chunks[i]);
	read_buffer_release(&scan->single);
	free(scan);
}

static struct read_buffer *chunk_for(struct scan *scan, uint64_t offset)
{
	return &scan->chunks[(offset - scan->start) / scan->chunk_bytes % CHUNKS];
}

static bool covers(const struct read_buffer *buffer, uint64_t offset, size_t length)
{
	return offset >= buffer->request.offset &&
	       offset + length <= buffer->request.offset + buffer->request.length;
}

static void read_ahead(struct scan *scan, uint64_t offset)
{
	offset -= (offset - scan->start) % scan->chunk_bytes;
	for (size_t i = 0; i < CHUNKS - 1 && offset < scan->end; i++, offset += scan->chunk_bytes) {
		struct read_buffer *chunk = chunk_for(scan, offset);

		if (covers(chunk, offset, 1))
			continue;
		read_buffer_wait(chunk);
		read_buffer_start(chunk, scan->store, offset,
		                  MIN(scan->chunk_bytes, scan->end - offset), 0);
	}
}

static int lend(struct read_buffer *buffer, uint64_t offset, const uint8_t **data,
                struct error *error)
{
	int status = read_buffer_wait(buffer);

	if (status < 0)
		return error_say(error, status, "%s", buffer->request.error.message);
	*data = buffer->request.data + (offset - buffer->request.offset);
	return 0;
}

/* Gives -EAGAIN unless the chunks cover the range. */
static int read_chunks(struct scan *scan, uint64_t offset, size_t length, const uint8_t **data,
                       struct error *error)
{
	size_t head_bytes =
		MIN(length, scan->chunk_bytes - (offset - scan->start) % scan->chunk_bytes);
	struct read_buffer *first = chunk_for(scan, offset);
	struct read_buffer *second = chunk_for(scan, offset + length - 1);
	const uint8_t *rest;

	if (!covers(first, offset, head_bytes) || !covers(second, offset + length - 1, 1))
		return -EAGAIN;

	int status = lend(first, offset, data, error);

	if (status < 0 || first == second)
		return status;
	status = lend(second, offset + head_bytes, &rest, error);
	if (status == 0) {
		memcpy(scan->joined, *data, head_bytes);
		memcpy(scan->joined + head_bytes, rest, length - head_bytes);
		*data = scan->joined;
	}
	return status;
}

int scan_read(struct scan *scan, uint64_t offset, size_t length, enum scan_mode mode,
              const uint8_t **data, struct error *error)
{
	if (mode == SCAN_SEQUENTIAL)
		read_ahead(scan, offset);

	int status = mode == SCAN_FRESH ? -EAGAIN : read_chunks(scan, offset, length, data, error);

	/* A bad sector fails its whole chunk, most of which can still be read. */
	if (status != -EAGAIN && status != -EIO)
		return status;
	read_buffer_start(&scan->single, scan->store, offset, length,
	                  mode == SCAN_FRESH ? STORE_FRESH : 0);
	return lend(&scan->single, offset, data, error);
}

DEFINE_AUTO(XXH3_state_s, XXH3_freeState);

int scan_checksum(struct store *store, uint64_t start, uint64_t end, int copy_fd,
                  uint64_t *checksum, struct error *error)
{
	AUTO(scan) scan = scan_new(store, start, end, SCAN_BUFFER_BYTES);
	AUTO(XXH3_state_s) hash = XXH3_createState();

	if (!scan || !hash)
		return error_no_memory(error);
	XXH3_64bits_reset(hash);
	for (uint64_t offset = start; offset < end; offset += SCAN_MAX_BYTES) {
		size_t length = MIN(end - offset, SCAN_MAX_BYTES);
		const uint8_t *data;
		int status = scan_read(scan, offset, length, SCAN_SEQUENTIAL, &data, error);

		if (status < 0)
			return status;
		XXH3_64bits_update(hash, data, length);
		status = copy_fd < 0 ? 0 : io_write_at(copy_fd, data, length, offset);
		if (status < 0)
			return error_set(error, status, "cannot copy from %s", store_name(store));
	}
	*checksum = XXH3_64bits_digest(hash);
	return 0;
}
