/* Reads a part of a store from front to back, in large requests that run ahead of one thread. */
#pragma once

#include "store/store.h"

struct scan;

#define SCAN_BUFFER_BYTES (32 * MIB) /* enough for any storage */

/*
 * Nothing outside @start to @end will be asked for. It reads ahead into @buffer_bytes, 8 MiB or
 * more. NULL if memory runs out.
 */
struct scan *scan_new(struct store *store, uint64_t start, uint64_t end, size_t buffer_bytes);
void scan_free(struct scan *scan);
DEFINE_AUTO(scan, scan_free);

enum scan_mode {
	SCAN_SEQUENTIAL, /* the scan goes on from these bytes */
	SCAN_RANDOM,     /* it stays where it is */
	SCAN_FRESH,      /* the same, and the bytes come from the storage itself */
};

/* Lends @length bytes, at most SCAN_MAX_BYTES, until the next call. */
#define SCAN_MAX_BYTES MIB
int scan_read(struct scan *scan, uint64_t offset, size_t length, enum scan_mode mode,
              const uint8_t **data, struct error *error);

/* The XXH3-64 of a range. Unless @copy_fd is -1, the bytes also go there, at the same offsets. */
int scan_checksum(struct store *store, uint64_t start, uint64_t end, int copy_fd,
                  uint64_t *checksum, struct error *error);
