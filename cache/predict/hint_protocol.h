/*
 * What the Python hook and a mount say to each other, in the host's byte order. The hook's end is
 * python/stridefs_hook/mount.py. A request is a header and the body that its kind names.
 *
 * The hook does the thinking, since it can see the dataset. The mount turns paths into nodes, tells
 * what chosen samples really read, and keeps a moving window of each loader's order.
 */
#pragma once

#include <assert.h>
#include <stdint.h>

#include "cache/predict/predictor.h"

#define HINT_VERSION 1

enum hint_kind {
	HINT_STATUS = 1,  /* nothing -> hint_status */
	HINT_RESOLVE = 2, /* paths from the root, each ended by NUL -> a hint_place each */
	HINT_NAME = 3,    /* a uint32_t node -> its path, without a NUL */
	HINT_BEGIN = 4,   /* hint_begin -> as a uint64_t, how many positions the mount will keep */
	HINT_APPEND = 5, /* the next positions' hint_spans -> nothing; -ENOENT once it is dropped */
	HINT_MARK = 6,   /* hint_mark -> nothing */
	HINT_COLLECT = 7, /* nothing -> the loader's oldest hint_samples, each given once */
	HINT_CONTINUE =
		8,      /* nothing -> nothing; the order goes on past its end, epoch after epoch */
	HINT_STEPS = 9, /* hint_steps -> nothing */
	HINT_REPEAT =
		10, /* a uint16_t -> nothing; before any spans: the order is read that many times */
	HINT_EXPLAIN = 11, /* a line for the user on a loader whose order is not known -> nothing */
	HINT_EXPLANATION = 12, /* a uint64_t number of such a line -> that line, if it is recent */
};

struct hint_header {
	uint32_t version;
	uint32_t kind;
	uint64_t loader; /* a random number, chosen by the hook */
};

struct hint_status {
	uint64_t data_fit;
	uint64_t window_bytes; /* the default for a shuffle of extents */
	uint64_t
		is_inferred; /* 1 if the mount has worked out a shuffle of the sender's by itself */

	/* Totals since mounting. */
	uint64_t announced_samples;
	uint64_t watched_samples;
	uint64_t scattered_samples; /* watched, and took HINT_SCATTERED_CALLS read calls or more */
	uint64_t scattered_calls;
	uint64_t row_samples;        /* watched, and read a part of a large file */
	uint64_t busy_ns, waited_ns; /* of all trainers */
	uint64_t explanations;
};

#define HINT_SCATTERED_CALLS 100
#define HINT_KEPT_EXPLANATIONS 8
#define HINT_EXPLANATION_BYTES 512

/* All zeros if the path is not a file's. */
struct hint_place {
	uint64_t node;
	uint64_t image_offset;
	uint64_t size;
};

/* An order ends with its owner, and serves that process and its children first. */
enum hint_owner {
	HINT_OWNER_SENDER = 0,
	HINT_OWNER_PARENT = 1,
	HINT_OWNER_NOBODY = 2,
};

/* A list comes with no word on its readers, and gets a quarter of its length within these. */
#define HINT_LIST_LEAST_SPREAD 256
#define HINT_LIST_MOST_SPREAD 4096

/* Replaces the loader's order. With @start equal to @end it only withdraws it. */
struct hint_begin {
	uint64_t start;
	uint64_t end;
	uint16_t width;       /* spans a position */
	uint8_t follows_disk; /* 1 if the order is made of long runs along the image */
	uint8_t owner;        /* a hint_owner */
	uint32_t spread;
};

/*
 * What the sender has spent between batches, and on waiting for them, since it last said. All
 * are 0 when it begins an epoch.
 */
struct hint_steps {
	uint64_t samples;
	uint64_t busy_ns;
	uint64_t waited_ns;
};

#define HINT_WHOLE_FILE UINT32_MAX

struct hint_span {
	uint32_t node; /* ROOT_NODE: an unused place */
	uint32_t length;
	uint64_t offset;
};

#define HINT_NO_SAMPLE UINT64_MAX

/* What the sending process reads from now until its next mark belongs to one sample. */
struct hint_mark {
	uint64_t index;
	uint64_t read_calls; /* that the sample before took, cached ones too */
};

struct hint_sample {
	uint64_t index;
	struct hint_span spans[MAX_SPANS];
};
static_assert(sizeof(struct hint_sample) == 136, "the hook counts on this");
