/* The objects under a prefix: a file set, which can also be listed. */
#pragma once

#include "store/file_set.h"
#include "store/http/remote.h"
#include "store/s3/list_page.h"

struct bucket {
	struct file_set set;
	struct remote *remote;
	const char *prefix; /* empty, or ending in a slash */
};

static inline struct bucket *bucket_of(struct file_set *set)
{
	return CONTAINER_OF(set, struct bucket, set);
}

/* The key is without the prefix. An error ends the listing. */
typedef int object_visitor(void *context, const struct listed_object *object, struct error *error);

/* Visits each object on this thread, in no particular order, and perhaps twice. */
int bucket_list(struct bucket *bucket, object_visitor *visit, void *context, struct error *error);

/* Asks for one key, so that a wrong address, region or right shows at once. */
int bucket_try_listing(struct bucket *bucket, struct error *error);
