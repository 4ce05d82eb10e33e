/* A request that is served in parts, by others. It ends when they all have. */
#pragma once

#include "store/request.h"

struct split;

/*
 * @judge is optional, and may change the status and the error of a part that has failed. NULL if
 * memory is short, and then the request has failed.
 */
struct split *split_begin(struct store_request *whole, void (*judge)(struct store_request *part));

/*
 * A request for the bytes of the whole from @start up to @end, which its server has at @offset. It
 * must be submitted, and has room as any request has if the next part starts three pages on. NULL
 * if memory is short, and then the whole will fail.
 */
struct store_request *split_part(struct split *split, uint64_t start, uint64_t end,
                                 uint64_t offset);

/* Makes zeros of bytes that no part has. */
void split_clear(struct split *split, uint64_t start, uint64_t end);

/* After the last part has been made. A negative @status fails the whole with that @error. */
void split_end(struct split *split, int status, const struct error *error);
