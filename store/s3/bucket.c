#include "store/s3/bucket.h"

#include <string.h>

#include "base/text.h"
#include "store/http/ranged_get.h"
#include "store/s3/s3_remote.h"

static void bucket_read(struct file_set *set, const struct loose_file *file,
                        struct store_request *request)
{
	const struct bucket *bucket = bucket_of(set);
	AUTO_FREE char *key = text_format("%s%s", bucket->prefix, file->path);
	AUTO_FREE char *escaped = key ? http_escape_except(key, "/") : NULL;
	struct ranged_get get = {bucket->remote,
	                         escaped,
	                         {.size = file->size, .stamp = file->stamp},
	                         set->cancelled,
	                         file_set_finish};

	if (!escaped || !ranged_get_submit(get, request))
		file_set_finish(request, error_no_memory(&request->error));
}

static void bucket_count(struct file_set *set, struct store_counters *counters)
{
	remote_count(bucket_of(set)->remote, counters);
}

static void bucket_close(struct file_set *set)
{
	remote_close(bucket_of(set)->remote);
}

int bucket_open(const char *url, const struct store_options *options, struct file_set **out,
                struct error *error)
{
	struct bucket *bucket = calloc(1, sizeof(*bucket));

	if (!bucket)
		return error_no_memory(error);
	struct file_set *set = *out = &bucket->set;

	*set = (struct file_set){bucket_read, bucket_count, bucket_close,
	                         strdup(url), "s3",         .is_remote = true};

	int status = set->name ? s3_remote_open_prefix(url, options, &bucket->remote, error)
	                       : error_no_memory(error);

	if (status < 0)
		return status;
	bucket->prefix = strchr(set->name + strlen("s3://"), '/') + 1;
	set->identity = s3_remote_identity(bucket->remote);
	return bucket_try_listing(bucket, error);
}
