#include "pack/input.h"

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

struct input {
	struct input_spec spec;
	int copy_fd;
	enum input_format format;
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

static int check_interrupt(const struct input *input, struct error *error)
{
	return *input->spec.interrupted ? error_say(error, -EINTR, "interrupted") : 0;
}

/* A signal may come just before the wait, so a quiet pipe must not block for long. */
static ssize_t read_stream(struct input *input, uint8_t *buffer, size_t length, struct error *error)
{
	struct pollfd wanted = {.fd = input->spec.fd, .events = POLLIN};
	int result;

	while ((result = check_interrupt(input, error)) == 0) {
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
static ssize_t fill(struct input *input, size_t kept, struct error *error)
{
	const struct input_spec *spec = &input->spec;
	uint8_t *buffer = input->buffer + kept;
	ssize_t bytes = MIN(BUFFER_BYTES - kept, spec->length - input->position);
	int result = check_interrupt(input, error);

	if (result < 0)
		return result;
	if (spec->kind == INPUT_STREAM) {
		bytes = read_stream(input, buffer, BUFFER_BYTES - kept, error);
		result = MIN(bytes, 0);
	} else if (spec->kind == INPUT_RANGE) {
		result = io_read_at(spec->fd, buffer, bytes, spec->offset + input->position);
		if (result < 0)
			result = error_set(error, result, "cannot read");
	} else if (bytes > 0) {
		result = spec->member.read(spec->member.context, input->position, buffer, bytes,
		                           error);
	}
	if (result < 0)
		return result;
	input->position += bytes;

	/* A zip is read from its end first, which is no progress. */
	if (input->position > input->counted_bytes &&
	    (input->format != FORMAT_ZIP ||
	     input->position - input->counted_bytes <= 2 * BUFFER_BYTES)) {
		progress_add(spec->progress, 0, input->position - input->counted_bytes);
		input->counted_bytes = input->position;
	}
	return bytes;
}

static ssize_t next_bytes(struct input *input, struct error *error)
{
	size_t unread = input->unread_bytes;

	input->unread_bytes = 0;
	return unread ? (ssize_t)unread : fill(input, 0, error);
}

static int inflate_some(struct input *input, struct error *error)
{
	z_stream *stream = &input->inflater;

	/* Zeros may pad the end. Anything else after one member has to be another. */
	if (input->between_members && *stream->next_in == 0) {
		stream->next_in++;
		stream->avail_in--;
		return 0;
	}

	int status = inflate(stream, Z_NO_FLUSH);

	input->between_members = status == Z_STREAM_END;
	if (input->between_members)
		status = inflateReset(stream);
	if (status != Z_OK)
		return error_say(error, -EIO, "the archive is damaged: gzip says %s",
		                 stream->msg ?: zError(status));
	return 0;
}

static ssize_t read_gzip(struct input *input, struct error *error)
{
	z_stream *stream = &input->inflater;

	stream->next_out = input->inflated;
	stream->avail_out = BUFFER_BYTES;
	while (stream->avail_out == BUFFER_BYTES) {
		if (stream->avail_in == 0) {
			ssize_t bytes = next_bytes(input, error);

			if (bytes == 0 && !input->between_members)
				return error_say(error, -EIO, "the archive is cut short");
			if (bytes <= 0)
				return bytes;
			stream->next_in = input->buffer;
			stream->avail_in = bytes;
		}

		int result = inflate_some(input, error);

		if (result < 0)
			return result;
	}
	return BUFFER_BYTES - stream->avail_out;
}

ssize_t input_read(struct input *input, const void **data, struct error *error)
{
	*data = input->is_gzip ? input->inflated : input->buffer;
	return input->is_gzip ? read_gzip(input, error) : next_bytes(input, error);
}

static int copy_to_file(struct input *input, struct error *error)
{
	uint64_t length = 0;
	ssize_t bytes;

	input->copy_fd = spool_open_temporary(input->spec.temp_dir, error);
	if (input->copy_fd < 0)
		return input->copy_fd;
	while ((bytes = next_bytes(input, error)) > 0) {
		int result = io_write_at(input->copy_fd, input->buffer, bytes, length);

		if (result < 0)
			return spool_failed(input->spec.temp_dir, result, error);
		length += bytes;
	}
	input->spec.kind = INPUT_RANGE;
	input->spec.fd = input->copy_fd;
	input->spec.offset = input->position = 0;
	input->spec.length = length;
	return bytes;
}

static bool begins_with(const struct input *input, const char *magic)
{
	return input->unread_bytes >= strlen(magic) &&
	       memcmp(input->buffer, magic, strlen(magic)) == 0;
}

int input_open(const struct input_spec *spec, struct input **out, struct error *error)
{
	AUTO(input) input = calloc(1, sizeof(*input));
	ssize_t bytes;

	if (!input)
		return error_no_memory(error);
	input->spec = *spec;
	input->copy_fd = -1;
	if (spec->kind == INPUT_STREAM)
		fcntl(spec->fd, F_SETPIPE_SZ, PIPE_BYTES);
	do {
		bytes = fill(input, input->unread_bytes, error);
		if (bytes < 0)
			return bytes;
		input->unread_bytes += bytes;
	} while (bytes > 0 && input->unread_bytes < MAGIC_BYTES);
	if (input->unread_bytes == 0)
		return error_say(error, -ENODATA, "it is empty, not a tar or zip archive");

	if (begins_with(input, "PK\3\4") || begins_with(input, "PK\7\10"))
		input->format = FORMAT_ZIP;
	else if (begins_with(input, "PK\5\6"))
		input->format = FORMAT_EMPTY_ZIP;
	input->is_gzip = begins_with(input, "\37\213\10");
	if (input->is_gzip && inflateInit2(&input->inflater, GZIP_WINDOW_BITS) != Z_OK)
		return error_no_memory(error);

	int result = input->format == FORMAT_ZIP && spec->kind != INPUT_RANGE
	                     ? copy_to_file(input, error)
	                     : 0;

	if (result == 0)
		*out = TAKE(input);
	return result;
}

void input_close(struct input *input)
{
	if (!input)
		return;
	inflateEnd(&input->inflater);
	cleanup_descriptor(&input->copy_fd);
	free(input);
}

enum input_format input_format(const struct input *input)
{
	return input->format;
}

bool input_can_seek(const struct input *input)
{
	return input->spec.kind == INPUT_RANGE && !input->is_gzip;
}

int64_t input_seek(struct input *input, int64_t offset, int whence)
{
	int64_t length = input->spec.length, here = input->position - input->unread_bytes;
	int64_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? here : length;

	input->unread_bytes = 0;
	input->position = base + CLAMP(offset, -base, length - base);
	return input->position;
}

bool input_locate(const struct input *input, uint64_t position, uint64_t length, uint64_t *offset)
{
	*offset = input->spec.offset + position;
	return input_can_seek(input) && position + length <= input->spec.length;
}
