#include "cache/predict/hint_watch.h"

#include <stdlib.h>
#include <string.h>

#define MAX_PROCESSES 1024
#define MIN_FINISHED 4096

/* Part of a file this small costs about as much as all of it. */
#define SMALL_FILE_BYTES MIB
/* A file up to this size that is opened and not read was in the kernel's cache. */
#define SAMPLE_FILE_BYTES (16 * MIB)

static struct watched_sample *find_open(struct hint_watch *watch, uint32_t process)
{
	for (size_t i = 0; i < watch->open.count; i++)
		if (watch->open.items[i].process == process)
			return &watch->open.items[i];
	return NULL;
}

/* Widens @span over @access if the two are neighbours. An open is an empty span. */
static bool span_absorb(struct hint_span *span, const struct access *access)
{
	if (span->node != access->node)
		return false;
	if (access->kind == ACCESS_OPEN)
		return true;
	if (span->length == 0)
		span->offset = access->offset;

	uint64_t start = MIN(span->offset, access->offset);
	uint64_t end = MAX(span->offset + span->length, access->offset + access->length);

	if (end - start > (uint64_t)span->length + access->length + BLOCK_BYTES ||
	    end - start >= HINT_WHOLE_FILE)
		return false;
	span->offset = start;
	span->length = end - start;
	return true;
}

void hint_watch_observe(struct hint_watch *watch, const struct access *access)
{
	struct watched_sample *open = find_open(watch, access->process);

	for (size_t i = 0; open && i < MAX_SPANS; i++) {
		struct hint_span *span = &open->sample.spans[i];

		if (span->node == ROOT_NODE)
			span->node = access->node;
		if (span_absorb(span, access))
			return;
	}
}

static bool is_read_whole(struct index *index, const struct hint_sample *sample, uint32_t node)
{
	uint64_t read_bytes = 0;
	struct node file;

	for (size_t i = 0; i < MAX_SPANS; i++)
		if (sample->spans[i].node == node)
			read_bytes += sample->spans[i].length;
	if (index_node(index, node, &file) < 0)
		return false;
	return file.size <= (read_bytes ? SMALL_FILE_BYTES : SAMPLE_FILE_BYTES) ||
	       read_bytes >= file.size / 2;
}

/* Gives each file that was read about whole a single span, and drops the empty spans. */
static struct hint_sample tidy(struct index *index, const struct hint_sample *raw)
{
	struct hint_sample sample = {.index = raw->index};
	size_t count = 0;

	for (size_t i = 0; i < MAX_SPANS && raw->spans[i].node != ROOT_NODE; i++) {
		struct hint_span span = raw->spans[i];

		if (is_read_whole(index, raw, span.node)) {
			span = (struct hint_span){.node = span.node, .length = HINT_WHOLE_FILE};
			for (size_t earlier = 0; earlier < count; earlier++)
				if (sample.spans[earlier].node == span.node)
					span.length = 0;
		}
		if (span.length > 0)
			sample.spans[count++] = span;
	}
	return sample;
}

/* For what dead or careless processes leave behind. */
static void forget_older_half(struct watched_sample *samples, size_t *count)
{
	size_t kept = *count / 2;

	memmove(samples, samples + *count - kept, kept * sizeof(*samples));
	*count = kept;
}

int hint_watch_mark(struct hint_watch *watch, uint64_t loader, uint32_t process, uint64_t index,
                    uint64_t limit_bytes)
{
	struct watched_sample *open = find_open(watch, process);
	struct watched_sample next = {.loader = loader, .process = process, .sample.index = index};
	int finished = open != NULL;

	if (open) {
		struct watched_sample done = *open;

		*open = watch->open.items[--watch->open.count];
		done.sample = tidy(watch->index, &done.sample);
		if (watch->finished.count >= MAX(MIN_FINISHED, limit_bytes / sizeof(done)))
			forget_older_half(watch->finished.items, &watch->finished.count);
		if (array_push(&watch->finished, done) < 0)
			return -ENOMEM;
	}
	if (index == HINT_NO_SAMPLE || process == 0)
		return finished;
	if (watch->open.count == MAX_PROCESSES)
		forget_older_half(watch->open.items, &watch->open.count);
	return array_push(&watch->open, next) < 0 ? -ENOMEM : finished;
}

bool hint_watch_last_was_row(const struct hint_watch *watch)
{
	const struct hint_sample *sample = &watch->finished.items[watch->finished.count - 1].sample;

	for (size_t i = 0; i < MAX_SPANS; i++)
		if (sample->spans[i].node != ROOT_NODE &&
		    sample->spans[i].length != HINT_WHOLE_FILE)
			return true;
	return false;
}

size_t hint_watch_collect(struct hint_watch *watch, uint64_t loader, uint8_t *reply,
                          size_t capacity)
{
	size_t length = 0, kept = 0;

	for (size_t i = 0; i < watch->finished.count; i++) {
		const struct watched_sample *done = &watch->finished.items[i];

		if (done->loader == loader && length + sizeof(done->sample) <= capacity) {
			memcpy(reply + length, &done->sample, sizeof(done->sample));
			length += sizeof(done->sample);
		} else {
			watch->finished.items[kept++] = *done;
		}
	}
	watch->finished.count = kept;
	return length;
}

uint64_t hint_watch_memory_bytes(const struct hint_watch *watch)
{
	return (watch->open.capacity + watch->finished.capacity) * sizeof(struct watched_sample);
}

void hint_watch_release(struct hint_watch *watch)
{
	free(watch->open.items);
	free(watch->finished.items);
}
