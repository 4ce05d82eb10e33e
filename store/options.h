/* The settings of a store or a sink. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whatever is NULL here is looked up as the AWS tools do it. */
struct s3_options {
	const char *endpoint;
	const char *region;
	const char *profile;
	const char *addressing; /* "auto", "path" or "virtual" */
	const char *role;       /* "container" or "instance"; else no metadata service is asked */
	const char *role_address;
	const char *range_cache; /* NULL: none */
	uint64_t part_bytes;     /* the least for an upload; may be 0 */
	bool anonymous, requester_pays;
};

/* All zeros gives the defaults. The strings are needed only while a store or sink opens. */
struct store_options {
	bool no_io_uring;
	const char *cache_dir; /* NULL: no disk cache */
	uint64_t cache_bytes;  /* for all images together; 0: half of the room that there is */
	unsigned patience_s;
	const char *ca_bundle;
	const char *bearer_token_file;
	struct s3_options s3;
};

/* For whoever vouches for the bytes: a cache's copy must not stand in for the original. */
static inline struct store_options store_options_uncached(struct store_options options)
{
	options.cache_dir = options.s3.range_cache = NULL;
	return options;
}
