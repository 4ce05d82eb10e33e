#include "pack/tape.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <zlib.h>

#include "base/io.h"

#define BUFFER_BYTES (256 * KIB)
#define MAGIC_BYTES 4
#define PIPE_BYTES MIB
#define INTERRUPT_POLL_MS 100
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)

struct tape {
	struct tape_input input;
	int copy_fd;
	enum tape_format format;
	uint64_t position;
	uint64_t counted_bytes;
	size_t unread_bytes; /* in the buffer, from the look at the magic number */

	/* libarchive does not check gzip's checksum, and would pack a damaged download. */
	bool is_gzip;
	bool between_members;
	z_stream inflater;

	uint8_t buffer[BUFFER_BYTES];
	uint8_t inflated[BUFFER_BYTES];
};

static int check_interrupt(const struct tape *tape, struct error *error)
{
	return *tape->input.interrupted ? error_say(error, -EINTR, "interrupted") : 0;
}

/* A signal may come just before the wait, so a quiet pipe must not block for long. */
static ssize_t read_stream(struct tape *tape, uint8_t *buffer, size_t length, struct error *error)
{
	struct pollfd wanted = {.fd = tape->input.fd, .events = POLLIN};
	int result;

	while ((result = check_interrupt(tape, error)) == 0) {
		if (poll(&wanted, 1, INTERRUPT_POLL_MS) <= 0)
			continue;

		ssize_t bytes = read(wanted.fd, buffer, length);

		if (bytes >= 0)
			return bytes;
		if (errno != EINTR && errno != EAGAIN)
			return error_set(error, -errno, "cannot read");
	}
	return result;
}

/* Reads into the buffer, behind the @kept bytes at its start. */
static ssize_t fill(struct tape *tape, size_t kept, struct error *error)
{
	const struct tape_input *input = &tape->input;
	uint8_t *buffer = tape->buffer + kept;
	ssize_t bytes = MIN(BUFFER_BYTES - kept, input->length - tape->position);
	int result = check_interrupt(tape, error);

	if (result < 0)
		return result;
	if (input->kind == TAPE_STREAM) {
		bytes = read_stream(tape, buffer, BUFFER_BYTES - kept, error);
		result = MIN(bytes, 0);
	} else if (input->kind == TAPE_RANGE) {
		result = io_read_at(input->fd, buffer, bytes, input->offset + tape->position);
		if (result < 0)
			result = error_set(error, result, "cannot read");
	} else if (bytes > 0) {
		result = input->member.read(input->member.context, tape->position, buffer, bytes,
		                            error);
	}
	if (result < 0)
		return result;
	tape->position += bytes;

	/* A zip is read from its end first, which is no progress. */
	if (tape->position > tape->counted_bytes &&
	    (tape->format != FORMAT_ZIP ||
	     tape->position - tape->counted_bytes <= 2 * BUFFER_BYTES)) {
		progress_add(input->progress, 0, tape->position - tape->counted_bytes);
		tape->counted_bytes = tape->position;
	}
	return bytes;
}

static ssize_t next_bytes(struct tape *tape, struct error *error)
{
	size_t unread = tape->unread_bytes;

	tape->unread_bytes = 0;
	return unread ? (ssize_t)unread : fill(tape, 0, error);
}

static int inflate_some(struct tape *tape, struct error *error)
{
	z_stream *stream = &tape->inflater;

	/* Zeros may pad the end. Anything else after one member has to be another. */
	if (tape->between_members && *stream->next_in == 0) {
		stream->next_in++;
		stream->avail_in--;
		return 0;
	}

	int status = inflate(stream, Z_NO_FLUSH);

	tape->between_members = status == Z_STREAM_END;
	if (tape->between_members)
		status = inflateReset(stream);
	if (status != Z_OK)
		return error_say(error, -EIO, "the archive is damaged: gzip says %s",
		                 stream->msg ?: zError(status));
	return 0;
}

static ssize_t read_gzip(struct tape *tape, struct error *error)
{
	z_stream *stream = &tape->inflater;

	stream->next_out = tape->inflated;
	stream->avail_out = BUFFER_BYTES;
	while (stream->avail_out == BUFFER_BYTES) {
		if (stream->avail_in == 0) {
			ssize_t bytes = next_bytes(tape, error);

			if (bytes == 0 && !tape->between_members)
				return error_say(error, -EIO, "the archive is cut short");
			if (bytes <= 0)
				return bytes;
			stream->next_in = tape->buffer;
			stream->avail_in = bytes;
		}

		int result = inflate_some(tape, error);

		if (result < 0)
			return result;
	}
	return BUFFER_BYTES - stream->avail_out;
}

ssize_t tape_read(struct tape *tape, const void **data, struct error *error)
{
	*data = tape->is_gzip ? tape->inflated : tape->buffer;
	return tape->is_gzip ? read_gzip(tape, error) : next_bytes(tape, error);
}

static int copy_to_file(struct tape *tape, struct error *error)
{
	uint64_t length = 0;
	ssize_t bytes;

	tape->copy_fd = spool_open_temporary(tape->input.temp_dir, error);
	if (tape->copy_fd < 0)
		return tape->copy_fd;
	while ((bytes = next_bytes(tape, error)) > 0) {
		int result = io_write_at(tape->copy_fd, tape->buffer, bytes, length);

		if (result < 0)
			return spool_failed(tape->input.temp_dir, result, error);
		length += bytes;
	}
	tape->input.kind = TAPE_RANGE;
	tape->input.fd = tape->copy_fd;
	tape->input.offset = tape->position = 0;
	tape->input.length = length;
	return bytes;
}

static bool begins_with(const struct tape *tape, const char *magic)
{
	return tape->unread_bytes >= strlen(magic) &&
	       memcmp(tape->buffer, magic, strlen(magic)) == 0;
}

int tape_open(const struct tape_input *input, struct tape **out, struct error *error)
{
	AUTO(tape) tape = calloc(1, sizeof(*tape));
	ssize_t bytes;

	if (!tape)
		return error_no_memory(error);
	tape->input = *input;
	tape->copy_fd = -1;
	if (input->kind == TAPE_STREAM)
		fcntl(input->fd, F_SETPIPE_SZ, PIPE_BYTES);
	do {
		bytes = fill(tape, tape->unread_bytes, error);
		if (bytes < 0)
			return bytes;
		tape->unread_bytes += bytes;
	} while (bytes > 0 && tape->unread_bytes < MAGIC_BYTES);
	if (tape->unread_bytes == 0)
		return error_say(error, -ENODATA, "it is empty, not a tar or zip archive");

	if (begins_with(tape, "PK\3\4") || begins_with(tape, "PK\7\10"))
		tape->format = FORMAT_ZIP;
	else if (begins_with(tape, "PK\5\6"))
		tape->format = FORMAT_EMPTY_ZIP;
	tape->is_gzip = begins_with(tape, "\37\213\10");
	if (tape->is_gzip && inflateInit2(&tape->inflater, GZIP_WINDOW_BITS) != Z_OK)
		return error_no_memory(error);

	int result = tape->format == FORMAT_ZIP && input->kind != TAPE_RANGE
	                     ? copy_to_file(tape, error)
	                     : 0;

	if (result == 0)
		*out = TAKE(tape);
	return result;
}

void tape_close(struct tape *tape)
{
	if (!tape)
		return;
	inflateEnd(&tape->inflater);
	cleanup_descriptor(&tape->copy_fd);
	free(tape);
}

enum tape_format tape_format(const struct tape *tape)
{
	return tape->format;
}

bool tape_can_seek(const struct tape *tape)
{
	return tape->input.kind == TAPE_RANGE && !tape->is_gzip;
}

int64_t tape_seek(struct tape *tape, int64_t offset, int whence)
{
	int64_t length = tape->input.length, here = tape->position - tape->unread_bytes;
	int64_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? here : length;

	tape->unread_bytes = 0;
	tape->position = base + CLAMP(offset, -base, length - base);
	return tape->position;
}

bool tape_locate(const struct tape *tape, uint64_t position, uint64_t length, uint64_t *offset)
{
	*offset = tape->input.offset + position;
	return tape_can_seek(tape) && position + length <= tape->input.length;
}
