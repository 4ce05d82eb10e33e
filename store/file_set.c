#include "store/file_set.h"

#include <string.h>
#include <xxhash.h>

#include "base/endian.h"
#include "store/s3/s3_remote.h"
#include "store/store.h"

bool file_set_is_at(const char *location)
{
	struct stat attributes;

	if (store_is_url(location))
		return s3_is_url(location) && strlen(location) > strlen("s3://") &&
		       location[strlen(location) - 1] == '/';
	return stat(location, &attributes) == 0 && S_ISDIR(attributes.st_mode);
}

int file_set_open(const char *location, const struct store_options *options, struct file_set **out,
                  struct error *error)
{
	AUTO(file_set) set = NULL;
	int status = store_is_url(location) ? bucket_open(location, options, &set, error)
	                                    : folder_files_open(location, &set, error);

	if (status == 0)
		*out = TAKE(set);
	return status;
}

void file_set_close(struct file_set *set)
{
	if (!set)
		return;
	set->close(set);
	free(set->name);
	free(set);
}

uint64_t file_set_fingerprint(const struct file_set *set)
{
	return set->is_remote ? set->identity : XXH3_64bits(set->name, strlen(set->name));
}

uint32_t file_stamp(const struct stat *attributes, bool is_strict)
{
	le64 fields[] = {le64_of(attributes->st_size), le64_of(attributes->st_mtim.tv_sec),
	                 le64_of(attributes->st_mtim.tv_nsec), le64_of(attributes->st_ctim.tv_sec),
	                 le64_of(attributes->st_ctim.tv_nsec)};

	return XXH3_64bits(fields, sizeof(*fields) * (is_strict ? 5 : 3));
}

void file_set_finish(struct store_request *request, int status)
{
	if (status == -ENOENT || status == -ESTALE)
		status = error_say(&request->error, -ESTALE, "it has %s since it was listed",
		                   status == -ENOENT ? "gone" : "changed");
	request->status = status;
	request->data = request->buffer;
	request->done(request);
}
