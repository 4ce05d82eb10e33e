/* What a mount has done and is doing. Plain data, so that it can cross the control channel. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "store/store.h"

#define MAX_REPORTED_LOADERS 32
#define ADVICE_BYTES 512
#define LAYER_NAMES_BYTES 2048
#define REFUSED_PATH_BYTES 512
#define FAILURE_BYTES 1024

enum activity {
	ACTIVITY_IDLE,
	ACTIVITY_WARMING,
	ACTIVITY_STREAMING,
	ACTIVITY_SWEEPING,
	ACTIVITY_PREFETCHING,
	ACTIVITY_INFERRING,
	ACTIVITY_SERVING,
};

struct loader_stats {
	char predictor[16];
	uint32_t process;
	bool active;
	bool ended;
	uint64_t position;
	uint64_t followed; /* samples read when they were due */
	uint64_t skipped;  /* samples that were due and never read */
	uint64_t held_bytes;
};

/* A read is one request from the kernel. What its page cache answers is never seen here. */
struct read_counters {
	uint64_t opens;
	uint64_t reads;
	uint64_t read_bytes;
	uint64_t hits;
	uint64_t predicted_reads;
	uint64_t failed_reads;
	uint64_t wait_ns;        /* time during which any reader waited */
	uint64_t reader_wait_ns; /* summed over the readers */
	uint64_t longest_wait_ns;
	uint64_t wrong_orders;
	uint64_t samples;       /* reads that went to another file, or far from the last */
	double ahead_bytes_sum; /* what had been fetched ahead, summed over those */
};

struct cache_stats {
	uint64_t uptime_ns;
	struct read_counters counters;
	struct store_counters storage;
	double samples_per_s, read_bytes_per_s; /* over the last five to ten seconds */
	uint64_t ahead_bytes;
	uint64_t scratch_bytes, scratch_written_bytes;
	uint64_t copy_pending_bytes; /* of files, which the disk cache has yet to be given */
	char engine[16];
	bool seek_bound;
	uint64_t request_ns;
	uint64_t bytes_per_s;

	uint64_t budget_bytes;
	uint64_t capacity_bytes; /* the part of the budget left for data */
	uint64_t held_bytes;     /* data in the daemon */
	uint64_t daemon_bytes;   /* its resident set */
	uint64_t kernel_bytes; /* pages and inodes handed out, which the kernel may have dropped */
	uint64_t data_bytes;   /* as stored */
	uint64_t footprint_bytes;
	bool data_fit;
	bool kernel_holds_data;

	double packing_gain; /* how many times as fast loose files would load from an image, or 0 */
	enum activity activity;
	char advice[ADVICE_BYTES];
	uint32_t loader_count;
	struct loader_stats loaders[MAX_REPORTED_LOADERS];

	/* The dataset's, and not the cache's. */
	char layers[LAYER_NAMES_BYTES]; /* each with a terminator, for as many as fit */
	uint32_t layer_count;
	bool has_changes; /* they are the last of those */
	uint64_t refused_writes;
	char refused_path[REFUSED_PATH_BYTES]; /* of the first */
	char failure[FAILURE_BYTES];           /* why the latest read that failed did */
};

/* Of the latest request to load a file or folder ahead of time. Sizes are those of the files. */
struct warm_progress {
	uint64_t total_bytes; /* 0 until it is known */
	uint64_t done_bytes;  /* in memory */
	uint64_t disk_cache_pending_bytes;
	int32_t status; /* 0 or a negative errno: -ENOSPC if memory is full */
	bool finished;
	int32_t disk_cache_status; /* why the disk cache took no more, or 0 */
};

void stats_print_text(FILE *stream, const struct cache_stats *stats);
void stats_print_json(FILE *stream, const struct cache_stats *stats);
