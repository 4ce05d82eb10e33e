/* The bytes of one archive, from wherever they come. */
#pragma once

#include <sys/types.h>

#include "base/progress.h"
#include "pack/data.h"
#include "pack/interrupt.h"

struct tape;

enum tape_format {
	FORMAT_TAR, /* or anything else that is no zip */
	FORMAT_ZIP,
	FORMAT_EMPTY_ZIP,
};

struct tape_input {
	enum {
		TAPE_STREAM, /* all that can be read from @fd */
		TAPE_RANGE,  /* @length bytes at @offset of @fd */
		TAPE_MEMBER, /* @length bytes from @member */
	} kind;
	int fd;
	uint64_t offset;
	uint64_t length;
	struct data_reader member;

	const char *temp_dir;      /* for a zip that cannot seek, since its list is at its end */
	struct progress *progress; /* gets the bytes that were read or passed over */
	const atomic_int *interrupted;
};

int tape_open(const struct tape_input *input, struct tape **out, struct error *error);
void tape_close(struct tape *tape);
DEFINE_AUTO(tape, tape_close);

enum tape_format tape_format(const struct tape *tape);

/* Lends the next bytes until the next call, with gzip undone. Returns their count, 0 at the end. */
ssize_t tape_read(struct tape *tape, const void **data, struct error *error);

/* As lseek(), but it stops at either end. */
bool tape_can_seek(const struct tape *tape);
int64_t tape_seek(struct tape *tape, int64_t offset, int whence);

/* Whether @length bytes at @position of the tape lie as they are in the input's file, and where. */
bool tape_locate(const struct tape *tape, uint64_t position, uint64_t length, uint64_t *offset);
