/* Reads through io_uring, issued in the order of submission. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/list.h"

struct ring;

struct ring_read {
	int fd;
	void *buffer;
	size_t length;
	uint64_t offset;
	bool is_in_order; /* among such reads, the device gets them as they were submitted */
	/* Runs on the ring's thread, with the number of bytes read or a negative errno. */
	void (*done)(struct ring_read *read, int result);
	struct list link;
};

/* NULL where io_uring is refused, for whatever reason. */
struct ring *ring_create(void);

/* No read may be in flight. */
void ring_destroy(struct ring *ring);

void ring_submit(struct ring *ring, struct ring_read *read);
