#include "store/split.h"

#include <assert.h>
#include <string.h>

#include "base/cleanup.h"
#include "store/backend.h"

struct split {
	struct store_request *whole;
	void (*judge)(struct store_request *part);
	pthread_mutex_t lock; /* also guards the whole's results */
	unsigned awaited;     /* the parts in flight, and one until split_end() */
};

struct part {
	struct store_request request;
	struct split *split;
	uint8_t *place; /* of its bytes in the whole's buffer */
};

struct split *split_begin(struct store_request *whole, void (*judge)(struct store_request *part))
{
	struct split *split = malloc(sizeof(*split));

	if (!split) {
		store_finish_soon(whole, error_no_memory(&whole->error));
		return NULL;
	}
	*split = (struct split){whole, judge, PTHREAD_MUTEX_INITIALIZER, 1};
	whole->status = 0;
	whole->was_cached = true;
	whole->data = whole->buffer + whole->offset % STORE_ALIGNMENT;
	return split;
}

static uint8_t *place_of(const struct split *split, uint64_t offset)
{
	return split->whole->buffer + (offset - ROUND_DOWN(split->whole->offset, STORE_ALIGNMENT));
}

static void note_status(struct split *split, int status, const struct error *error)
{
	if (status < 0 && split->whole->status == 0) {
		split->whole->status = status;
		split->whole->error = *error;
	}
}

/* The lock is held, and is let go here. */
static void count_off(struct split *split, void (*finish)(struct store_request *whole, int status))
{
	struct store_request *whole = split->whole;
	bool is_last = --split->awaited == 0;

	pthread_mutex_unlock(&split->lock);
	if (is_last) {
		free(split);
		finish(whole, whole->status);
	}
}

static void part_done(struct store_request *request)
{
	AUTO_FREE struct part *part = CONTAINER_OF(request, struct part, request);
	struct store_request *whole = part->split->whole;

	if (request->status < 0 && part->split->judge)
		part->split->judge(request);
	if (request->length == whole->length)
		whole->data = request->data;
	else if (request->status == 0 && request->data != part->place)
		memmove(part->place, request->data, request->length);
	pthread_mutex_lock(&part->split->lock);
	note_status(part->split, request->status, &request->error);
	whole->was_cached &= request->was_cached;
	whole->disk_cache_status = whole->disk_cache_status ?: request->disk_cache_status;
	count_off(part->split, store_finish);
}

struct store_request *split_part(struct split *split, uint64_t start, uint64_t end, uint64_t offset)
{
	static const struct error no_memory = {"out of memory"};
	struct part *part = malloc(sizeof(*part));

	assert(start < end && start % STORE_ALIGNMENT == offset % STORE_ALIGNMENT);
	AUTO_LOCK(&split->lock);
	if (!part) {
		note_status(split, -ENOMEM, &no_memory);
		return NULL;
	}
	*part = (struct part){{.offset = offset,
	                       .length = end - start,
	                       .flags = split->whole->flags,
	                       .buffer = place_of(split, ROUND_DOWN(start, STORE_ALIGNMENT)),
	                       .done = part_done},
	                      split,
	                      place_of(split, start)};
	split->awaited++;
	return &part->request;
}

void split_clear(struct split *split, uint64_t start, uint64_t end)
{
	memset(place_of(split, start), 0, end - start);
}

void split_end(struct split *split, int status, const struct error *error)
{
	pthread_mutex_lock(&split->lock);
	note_status(split, status, error);
	count_off(split, store_finish_soon);
}
