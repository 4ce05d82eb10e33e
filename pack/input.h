/* The bytes of one archive, from wherever they come. */
#pragma once

#include <sys/types.h>

#include "base/progress.h"
#include "pack/file_type.h"
#include "pack/sources.h"
#include "pack/warnings.h"

#define CUT_SHORT \
	"the archive is cut short, or is a part of a split one: 'cat PARTS | stridefs pack - IMAGE' joins those"
#define OR_EXTRA_BYTES ", or has extra bytes behind its end ('tar -xf' passes over those)"

struct input;

struct input_spec {
	enum {
		INPUT_STREAM, /* all that can be read from @fd */
		INPUT_RANGE,  /* @length bytes at @offset of @fd */
		INPUT_MEMBER, /* @length bytes from @member */
	} kind;
	int fd;
	uint64_t offset;
	uint64_t length;
	struct data_reader member;

	const char *temp_dir;      /* for a copy of what must seek and cannot, such as a zip */
	struct progress *progress; /* gets the bytes that were read or passed over */
	const atomic_int *interrupted;
	const char *name_encoding;
	struct warnings *warnings;
	const char *label; /* of the archive, for warnings */
};

int input_open(const struct input_spec *spec, struct input **out, struct error *error);
void input_close(struct input *input);
DEFINE_AUTO(input, input_close);

const struct head *input_head(const struct input *input);

/* Lends the next bytes until the next call, with gzip or zstd undone. Returns their count or 0. */
ssize_t input_read(struct input *input, const void **data, struct error *error);

/* The rest is for an input that can seek. */
bool input_can_seek(const struct input *input);
uint64_t input_length(const struct input *input);
int input_read_at(const struct input *input, uint64_t position, void *data, size_t length);

/* Makes a range of the input the whole of it, and starts again. */
void input_narrow(struct input *input, uint64_t start, uint64_t length);

/* Has input_read() give another value for one byte. */
void input_patch(struct input *input, uint64_t position, uint8_t value);

/* As lseek(), but it stops at either end. */
int64_t input_seek(struct input *input, int64_t offset, int whence);

/* Whether @length bytes at @position of the input lie as they are in the input's file, and where.
 */
bool input_locate(const struct input *input, uint64_t position, uint64_t length, uint64_t *offset);
