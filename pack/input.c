#include "pack/input.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

#include "base/io.h"

#define BUFFER_BYTES (256 * KIB)
#define PIPE_BYTES MIB
#define INTERRUPT_POLL_MS 100
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)

struct input {
	struct input_spec spec;
	struct spool copy;
	struct head head;
	uint64_t position;
	uint64_t counted_bytes;
	size_t unread_bytes; /* in the buffer, from the look at the head */
	uint64_t patch_position;
	uint8_t patch_value;

	/* libarchive does not check gzip's checksum, and refuses the windows of zstd --long. */
	enum file_type type;
	bool between_frames;
	ZSTD_inBuffer packed;
	z_stream gzip;
	ZSTD_DCtx *zstd;

	uint8_t buffer[BUFFER_BYTES];
	uint8_t unpacked[BUFFER_BYTES];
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
		result = input_read_at(input, input->position, buffer, bytes);
		if (result < 0)
			result = error_set(error, result, "cannot read");
	} else if (bytes > 0) {
		result = spec->member.read(spec->member.context, input->position, buffer, bytes,
		                           error);
	}
	if (result < 0)
		return result;
	if (input->patch_position - input->position < (size_t)bytes)
		buffer[input->patch_position - input->position] = input->patch_value;
	input->position += bytes;

	/* A directory at the end is read first, which is no progress. */
	if (input->position > input->counted_bytes &&
	    (input->type < TYPE_ZIP ||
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

/* These two return NULL, or what is wrong with the data. */
static const char *unpack_gzip(struct input *input, ZSTD_outBuffer *output)
{
	z_stream *stream = &input->gzip;

	stream->next_in = input->buffer + input->packed.pos;
	stream->avail_in = input->packed.size - input->packed.pos;
	stream->next_out = output->dst;
	stream->avail_out = output->size;

	int status = inflate(stream, Z_NO_FLUSH);

	input->packed.pos = stream->next_in - input->buffer;
	output->pos = output->size - stream->avail_out;
	input->between_frames = status == Z_STREAM_END;
	if (input->between_frames)
		status = inflateReset(stream);
	return status == Z_OK ? NULL : stream->msg ?: zError(status);
}

static const char *unpack_zstd(struct input *input, ZSTD_outBuffer *output)
{
	size_t status = ZSTD_decompressStream(input->zstd, output, &input->packed);

	input->between_frames = status == 0;
	return ZSTD_isError(status) ? ZSTD_getErrorName(status) : NULL;
}

static bool is_compressed(const struct input *input)
{
	return input->type == TYPE_GZIP || input->type == TYPE_ZSTD;
}

ssize_t input_read(struct input *input, const void **data, struct error *error)
{
	ZSTD_outBuffer output = {input->unpacked, BUFFER_BYTES, 0};

	*data = is_compressed(input) ? input->unpacked : input->buffer;
	if (!is_compressed(input))
		return next_bytes(input, error);
	while (output.pos == 0) {
		bool was_whole = input->between_frames;

		if (input->packed.pos == input->packed.size) {
			ssize_t bytes = next_bytes(input, error);

			if (bytes <= 0)
				return bytes < 0 || was_whole ? bytes
				                              : error_say(error, -EIO, CUT_SHORT);
			input->packed = (ZSTD_inBuffer){input->buffer, bytes, 0};
		}

		/* Zeros may pad the end. Anything else after one frame has to be another. */
		if (was_whole && input->buffer[input->packed.pos] == 0) {
			input->packed.pos++;
			continue;
		}

		const char *fault =
			(input->type == TYPE_GZIP ? unpack_gzip : unpack_zstd)(input, &output);

		if (fault)
			return error_say(error, -EIO, "the archive is damaged%s: %s",
			                 was_whole ? OR_EXTRA_BYTES : "", fault);
	}
	return output.pos;
}

static int copy_to_file(struct input *input, struct error *error)
{
	ssize_t bytes;
	int result = 0;

	input->copy = (struct spool){.folder = input->spec.temp_dir};
	while (result == 0 && (bytes = next_bytes(input, error)) != 0)
		result =
			bytes < 0 ? bytes : spool_append(&input->copy, input->buffer, bytes, error);
	if (result == 0)
		result = spool_flush(&input->copy, error);
	input->spec.kind = INPUT_RANGE;
	input->spec.fd = input->copy.fd;
	input->spec.offset = 0;
	input_narrow(input, 0, spool_bytes(&input->copy));
	return result;
}

int input_open(const struct input_spec *spec, struct input **out, struct error *error)
{
	AUTO(input) input = calloc(1, sizeof(*input));
	ssize_t bytes;

	if (!input)
		return error_no_memory(error);
	input->spec = *spec;
	input->patch_position = UINT64_MAX;
	if (spec->kind == INPUT_STREAM)
		fcntl(spec->fd, F_SETPIPE_SZ, PIPE_BYTES);
	do {
		bytes = fill(input, input->unread_bytes, error);
		if (bytes < 0)
			return bytes;
		input->unread_bytes += bytes;
	} while (bytes > 0 && input->unread_bytes < HEAD_BYTES);
	if (input->unread_bytes == 0)
		return error_say(error, -ENODATA, "it is empty, not an archive");

	memcpy(input->head.bytes, input->buffer, HEAD_BYTES);
	input->type = file_type_of(&input->head);
	if (input->type == TYPE_GZIP && inflateInit2(&input->gzip, GZIP_WINDOW_BITS) != Z_OK)
		return error_no_memory(error);
	if (input->type == TYPE_ZSTD) {
		input->zstd = ZSTD_createDCtx();
		if (!input->zstd)
			return error_no_memory(error);
		ZSTD_DCtx_setParameter(input->zstd, ZSTD_d_windowLogMax,
		                       ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
	}

	int result = input->type >= TYPE_ZIP && spec->kind != INPUT_RANGE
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
	inflateEnd(&input->gzip);
	ZSTD_freeDCtx(input->zstd);
	spool_release(&input->copy);
	free(input);
}

const struct head *input_head(const struct input *input)
{
	return &input->head;
}

bool input_can_seek(const struct input *input)
{
	return input->spec.kind == INPUT_RANGE && !is_compressed(input);
}

uint64_t input_length(const struct input *input)
{
	return input->spec.length;
}

int input_read_at(const struct input *input, uint64_t position, void *data, size_t length)
{
	return io_read_at(input->spec.fd, data, length, input->spec.offset + position);
}

void input_narrow(struct input *input, uint64_t start, uint64_t length)
{
	input->spec.offset += start;
	input->spec.length = length;
	input->position = input->unread_bytes = 0;
}

void input_patch(struct input *input, uint64_t position, uint8_t value)
{
	input->patch_position = position;
	input->patch_value = value;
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
