/* An open or a read, as the front end reports it and the predictors see it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"

#define MAX_READ_BYTES MIB
/* A first read of a file up to this size brings the rest of it. */
#define WHOLE_FILE_BYTES (4 * MIB)

/* Who is reading. A loader's workers share their parent. */
struct requester {
	uint32_t process; /* 0 if it is outside our pid namespace */
	uint32_t parent;
};

enum access_kind {
	ACCESS_OPEN,
	ACCESS_READ, /* as the kernel asks: whole pages, and nothing that it has cached */
};

struct access {
	enum access_kind kind;
	uint32_t node;
	uint32_t process; /* and parent: as in a requester */
	uint32_t parent;
	uint64_t offset;
	uint32_t length;

	/* What the scheduler found. */
	bool predicted;   /* an order had it due about now; now and then by chance */
	bool missed;      /* its data were not in memory */
	bool after_pause; /* nothing had been read for a while, as when a person browses */
};
