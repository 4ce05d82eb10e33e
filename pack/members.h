/* Reads the members of a tar, zip, 7z or RAR, in any locale. The only user of libarchive. */
#pragma once

#include <sys/stat.h>

#include "pack/input.h"

struct members;

/* The strings last until the next member. */
struct member {
	const char *name;
	const char *hard_link; /* the name of an earlier member, or NULL */
	const char *target;    /* of a symbolic link, or NULL */
	struct stat status;    /* mode, size and time */
	bool is_range;         /* its bytes lie as they are at @offset of the input's file */
	uint64_t offset;
};

/* Errors leave it to the caller to name the archive and the member. */
int members_open(const struct input_spec *spec, struct members **out, struct error *error);
void members_close(struct members *members);
DEFINE_AUTO(members, members_close);

/* Returns 1 for a member, and 0 at the archive's proper end. */
int members_next(struct members *members, struct member *member, struct error *error);

/*
 * The current member of the archive @context, as a data_reader that cannot rewind. Reading the
 * last byte checks the member's checksum.
 */
int members_read(void *context, uint64_t offset, void *buffer, size_t length, struct error *error);

/* The first bytes of the current member. members_read() will still give them. */
int members_peek(struct members *members, const struct head **head, struct error *error);

bool members_are_zipped(const struct members *members);
