/* Bytes that are appended now and read later: in memory at first, then in a temporary file. */
#pragma once

#include <stdint.h>

#include "base/array.h"
#include "base/error.h"

/* Set @folder, and leave the rest zero. */
struct spool {
	const char *folder;
	int fd; /* valid once file_bytes is above 0 */
	uint64_t file_bytes;
	ARRAY(uint8_t) tail;
};

static inline uint64_t spool_bytes(const struct spool *spool)
{
	return spool->file_bytes + spool->tail.count;
}

int spool_append(struct spool *spool, const void *data, size_t length, struct error *error);
int spool_read(const struct spool *spool, uint64_t offset, void *data, size_t length,
               struct error *error);

/* Moves everything to the file, for callers that want @fd. */
int spool_flush(struct spool *spool, struct error *error);

/* Leaves the spool empty and ready for use. */
void spool_release(struct spool *spool);

/* Opens a file without a name in @folder. Returns the descriptor or a negative errno. */
int spool_open_temporary(const char *folder, struct error *error);

/* Describes a failure of such a file, and yields @code. */
int spool_failed(const char *folder, int code, struct error *error);

/* TMPDIR, or else /var/tmp: /tmp is often in memory. */
const char *spool_usual_folder(void);
