#include "store/loose_store.h"

#include <string.h>

#include "store/backend.h"
#include "store/split.h"

struct loose_store {
	struct store store;
	struct file_set *files;
	struct loose_layout layout;
	struct workers *dispatcher; /* one thread, so that reads begin in their order */
};

static struct loose_store *loose_of(struct store *store)
{
	return CONTAINER_OF(store, struct loose_store, store);
}

/* To the cache, any error but -EIO concerns all files. */
static void judge_failure(struct store_request *part)
{
	if (part->status == -ESTALE)
		error_append(&part->error, "; mount again, with -o relist");
	if (part->status != -ETIMEDOUT && part->status != -ECANCELED && part->status != -ENOMEM)
		part->status = -EIO;
}

static void dispatch(struct job *job)
{
	struct store_request *request = CONTAINER_OF(job, struct store_request, job);
	struct loose_store *loose = loose_of(request->store);
	struct split *split = split_begin(request, judge_failure);
	uint64_t at = request->offset, end = at + request->length;
	struct placed_loose_file found;
	struct error error;
	int status = 0;

	if (!split)
		return;
	while (at < end && (status = loose->layout.find(loose->layout.context, at, &found)) == 0) {
		uint64_t start = CLAMP(found.start, at, end);
		uint64_t stop = MIN(found.start + found.file.size, end);
		struct store_request *part =
			start < stop ? split_part(split, start, stop, start - found.start) : NULL;

		split_clear(split, at, start);
		if (part)
			loose->files->read(loose->files, &found.file, part);
		at = stop;
	}
	split_end(split, status < 0 ? error_set(&error, status, "its listing is damaged") : 0,
	          &error);
}

static void loose_submit(struct store *store, struct store_request *request)
{
	workers_post(loose_of(store)->dispatcher, &request->job, dispatch);
}

static void loose_count(struct store *store, struct store_counters *counters)
{
	loose_of(store)->files->count(loose_of(store)->files, counters);
}

static void loose_close(struct store *store)
{
	workers_destroy(loose_of(store)->dispatcher);
	file_set_close(loose_of(store)->files);
	cleanup_descriptor(&loose_of(store)->layout.held_fd);
}

int loose_store_open(struct file_set *files, struct loose_layout layout,
                     const struct store_options *options, struct store **out, struct error *error)
{
	static const struct store_operations operations = {
		.submit = loose_submit,
		.close = loose_close,
		.count = loose_count,
	};
	struct loose_store *loose = calloc(1, sizeof(*loose));

	if (!loose) {
		file_set_close(files);
		cleanup_descriptor(&layout.held_fd);
		return error_no_memory(error);
	}
	AUTO(store) store = &loose->store;

	*store = (struct store){&operations, strdup(files->name), files->engine, files->is_remote,
	                        .size = layout.size};
	loose->files = files;
	loose->layout = layout;
	files->cancelled = &store->cancelled;
	if (!store->name || workers_create(1, &loose->dispatcher) < 0)
		return error_no_memory(error);

	int status = store_complete(store, options, error);

	if (status == 0)
		*out = TAKE(store);
	return status;
}
