/* What a file is, going by its name and its first bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define HEAD_BYTES 512

/* A file's first bytes, followed by at least one zero. */
struct head {
	char bytes[HEAD_BYTES + 1];
};

enum file_type {
	TYPE_OTHER, /* a tar, perhaps */
	TYPE_GZIP,
	TYPE_ZSTD,
	TYPE_ZIP, /* this and those below are read by seeking */
	TYPE_7Z,
	TYPE_RAR,
	TYPE_PROGRAM, /* a self-extracting archive, perhaps */
};

enum file_type file_type_of(const struct head *head);

/* The length of "n01" in "n01.tar.gz", or 0 if @name is not that of an archive. */
size_t file_type_stem_bytes(const char *name);

/* Many data formats are zips inside. A zip is an archive only if its name does not say otherwise.
 */
bool file_type_may_be_zip(const char *name);

/* Whether it is a model's weights, which are often named or built like a tar. */
bool file_type_is_checkpoint(const char *name, const struct head *head);
