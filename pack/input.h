/* The bytes of one archive, from wherever they come. */
#pragma once

#include <sys/types.h>

#include "base/progress.h"
#include "pack/data.h"
#include "pack/interrupt.h"

struct input;

enum input_format {
	FORMAT_TAR, /* or anything else that is no zip */
	FORMAT_ZIP,
	FORMAT_EMPTY_ZIP,
};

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

	const char *temp_dir;      /* for a zip that cannot seek, since its list is at its end */
	struct progress *progress; /* gets the bytes that were read or passed over */
	const atomic_int *interrupted;
};

int input_open(const struct input_spec *spec, struct input **out, struct error *error);
void input_close(struct input *input);
DEFINE_AUTO(input, input_close);

enum input_format input_format(const struct input *input);

/* Lends the next bytes until the next call, with gzip undone. Returns their count, 0 at the end. */
ssize_t input_read(struct input *input, const void **data, struct error *error);

/* As lseek(), but it stops at either end. */
bool input_can_seek(const struct input *input);
int64_t input_seek(struct input *input, int64_t offset, int whence);

/* Whether @length bytes at @position of the input lie as they are in the input's file, and where.
 */
bool input_locate(const struct input *input, uint64_t position, uint64_t length, uint64_t *offset);
