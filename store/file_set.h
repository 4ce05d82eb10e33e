/* Loose files: those below a folder, or the objects under an S3 prefix. Any thread may call. */
#pragma once

#include <stdatomic.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "store/options.h"
#include "store/request.h"

/* One version of a file, as it was listed. */
struct loose_file {
	const char *path; /* from the set's root */
	uint64_t size;
	uint32_t stamp;
};

/* The first member of each kind's own struct, which comes from calloc(). */
struct file_set {
	/*
	 * Reads a range of the file to the start of the request's buffer, and calls its done(),
	 * perhaps at once. The status is -ESTALE if the file has changed or gone. An error does not
	 * name the file. With STORE_IN_ORDER this may block.
	 */
	void (*read)(struct file_set *set, const struct loose_file *file,
	             struct store_request *request);
	void (*count)(struct file_set *set, struct store_counters *counters);
	void (*close)(struct file_set *set);

	char *name;
	const char *engine;
	bool is_remote;
	uint64_t identity; /* of the place, whatever it holds */

	/* Its owner may set these. */
	bool holds_changes; /* it is a mount's own: all that it has counts, and nobody else writes
	                     */
	const atomic_int *cancelled; /* ends the waits */
};

/* Whether @location is a folder, or an s3:// address that ends in a slash. */
bool file_set_is_at(const char *location);

int file_set_open(const char *location, const struct store_options *options, struct file_set **out,
                  struct error *error);

/* No read may be under way. */
void file_set_close(struct file_set *set);
DEFINE_AUTO(file_set, file_set_close);

/* As its identity, but the same once a folder has been mounted over. */
uint64_t file_set_fingerprint(const struct file_set *set);

/* Of a file in a folder. If it @is_strict, no write leaves it as it was, nor a chmod or a link. */
uint32_t file_stamp(const struct stat *attributes, bool is_strict);

/* For the kinds. The first two set @out as soon as there is a set to close. */
int folder_files_open(const char *path, struct file_set **out, struct error *error);
int bucket_open(const char *url, const struct store_options *options, struct file_set **out,
                struct error *error);
void file_set_finish(struct store_request *request, int status);
