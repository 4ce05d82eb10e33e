/* The two orders in which programs go through a folder: by path, and by the number in the name. */
#pragma once

#include "image/index.h"

/* A file, with its name taken apart: "frame_0012.png" is "frame_", 12 and ".png". */
struct named_file {
	struct node node;
	char name[MAX_NAME_BYTES + 1];
	uint8_t extension_at;
	uint8_t digits_at, digits_end; /* equal where there is no number, or it is padded */
	uint64_t number;
};

int named_file_read(struct named_file *file, struct index *index, uint32_t node);

enum sequence_kind {
	BY_PATH,   /* the files with one extension; a file's place is its node */
	BY_NUMBER, /* the files of a folder that differ in their number, which is their place */
	SEQUENCE_KINDS,
};

/* Whether both files are in one sequence of that kind. */
bool sequence_joins(enum sequence_kind kind, const struct named_file *a,
                    const struct named_file *b);

uint64_t sequence_place(enum sequence_kind kind, const struct named_file *file);

/* The file at @place in the sequence of @member. Gives -ENOENT if there is none. */
int sequence_file(enum sequence_kind kind, struct index *index, const struct named_file *member,
                  uint64_t place, uint32_t *node);
