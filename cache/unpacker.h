/* Remembers the last few blocks unpacked: a fragment or a mapped file asks for each many times. */
#pragma once

#include "image/index.h"

struct unpacker;

struct unpacker *unpacker_new(void);
void unpacker_free(struct unpacker *unpacker);

/* Copies out the record's bytes from @from on. Any thread may call. Gives 0, -EIO or -ENOMEM. */
int unpacker_copy(struct unpacker *unpacker, const struct block *block, const void *stored,
                  uint32_t from, uint32_t length, void *out);
