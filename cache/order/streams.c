/*
 * A run is one process stepping through a sequence. The workers of a loader each make runs a
 * batch long, so their runs are joined into one stream, whose spread widens to cover them all.
 */
#include "cache/order/streams.h"

#include <stdlib.h>

#include "base/list.h"
#include "cache/order/offers.h"
#include "cache/order/sequence.h"

#define READERS 128
#define RUNS_PER_READER 6
#define CONVINCING_STEPS 3
#define LONGEST_STEP 64
#define LONGEST_GAP 4096
#define FIRST_SPREAD 32
/* 32 workers, each with two batches of 256. */
#define WIDEST_DISTANCE 16384
/* A stream that has gone this many opens without a read takes in no new run. */
#define STREAM_PATIENCE 256

struct run {
	struct named_file last;
	unsigned steps[SEQUENCE_KINDS]; /* in a row */
	uint64_t stride[SEQUENCE_KINDS];
	bool is_even[SEQUENCE_KINDS];
	unsigned unpredicted;
	uint64_t began_at, used_at;
};

struct reader {
	uint32_t process;
	bool skips_others; /* the files between its steps are read on another machine */
	struct run runs[RUNS_PER_READER];
};

struct stream {
	struct order order;
	struct list link;
	struct streams *streams;
	enum sequence_kind kind;
	struct named_file last;
	uint32_t process, parent;
	uint64_t first_place, stride;
	uint64_t found_at; /* the position of the last file that sample() found */
	uint64_t used_at;
};

struct streams {
	struct predictor predictor;
	struct index *index;
	struct reader readers[READERS];
	struct list live;
	struct offers offers;
	uint64_t opens;
};

static int stream_sample(struct order *order, uint64_t position, struct span spans[MAX_SPANS])
{
	struct stream *stream = CONTAINER_OF(order, struct stream, order);

	spans[0] = (struct span){.length = SPAN_WHOLE_FILE};
	if (sequence_file(stream->kind, stream->streams->index, &stream->last,
	                  stream->first_place + position * stream->stride, &spans[0].node) < 0)
		return position > stream->found_at + LONGEST_GAP ? -ENOENT : 0;
	stream->found_at = position;
	return 1;
}

static void stream_free(struct order *order, bool was_wrong)
{
	struct stream *stream = CONTAINER_OF(order, struct stream, order);
	struct reader *reader = &stream->streams->readers[stream->process % READERS];

	if (was_wrong && reader->process == stream->process)
		reader->skips_others = stream->stride == 1;
	list_remove(&stream->link);
	free(stream);
}

static uint64_t distance(uint64_t a, uint64_t b)
{
	return MAX(a, b) - MIN(a, b);
}

static uint64_t stream_distance(const struct stream *stream, const struct named_file *file)
{
	if (!sequence_joins(stream->kind, &stream->last, file))
		return UINT64_MAX;
	return distance(sequence_place(stream->kind, &stream->last),
	                sequence_place(stream->kind, file));
}

/* The closest stream of the same family. features/ and labels/ may be neighbours, yet are two. */
static struct stream *find_stream(struct streams *streams, const struct named_file *file,
                                  const struct access *access, bool in_any_folder)
{
	struct stream *closest = NULL;
	uint64_t least = WIDEST_DISTANCE;

	LIST_FOR_EACH(link, &streams->live) {
		struct stream *stream = CONTAINER_OF(link, struct stream, link);

		if (stream->parent == access->parent && stream_distance(stream, file) < least &&
		    streams->opens - stream->used_at < STREAM_PATIENCE &&
		    (in_any_folder || stream->last.node.parent == file->node.parent)) {
			closest = stream;
			least = stream_distance(stream, file);
		}
	}
	return closest;
}

static struct stream *offer_stream(struct streams *streams, const struct run *run,
                                   enum sequence_kind kind, const struct access *access)
{
	const struct reader *reader = &streams->readers[access->process % READERS];
	struct stream *stream = malloc(sizeof(*stream));

	if (!stream)
		return NULL;
	*stream = (struct stream){
		.streams = streams,
		.kind = kind,
		.last = run->last,
		.process = access->process,
		.parent = access->parent,
		.first_place = sequence_place(kind, &run->last),
		.stride = reader->skips_others && run->is_even[kind] ? run->stride[kind] : 1,
		.used_at = streams->opens,
	};
	stream->order = (struct order){
		.predictor = "streams",
		.identity = streams->opens,
		.owner = access->process,
		.start = 1,
		.spread = FIRST_SPREAD + 2 * run->stride[kind],
		.sequential = true,
		.sample = stream_sample,
		.free = stream_free,
	};
	list_append(&streams->live, &stream->link);
	return stream;
}

/* Paired folders show as several runs of one process in files of one kind. */
static bool reads_pairs(const struct reader *reader, const struct run *run)
{
	for (const struct run *other = reader->runs; other < reader->runs + RUNS_PER_READER;
	     other++)
		if (other != run && other->used_at > run->began_at &&
		    sequence_joins(BY_PATH, &other->last, &run->last))
			return true;
	return false;
}

static void follow_run(struct streams *streams, struct reader *reader, const struct run *run,
                       const struct access *access)
{
	enum sequence_kind kind = run->steps[BY_NUMBER] > run->steps[BY_PATH] ? BY_NUMBER : BY_PATH;
	struct stream *joined = find_stream(streams, &run->last, access, !reads_pairs(reader, run));

	if (joined && (joined->kind != kind || joined->stride != 1))
		joined = NULL;
	if (joined) {
		uint64_t apart = stream_distance(joined, &run->last);

		joined->order.spread = MAX(joined->order.spread, FIRST_SPREAD + 2 * apart);
		if (joined->process != access->process)
			joined->order.owner = access->parent;
		if (sequence_place(kind, &run->last) > sequence_place(kind, &joined->last))
			return;
	}

	struct stream *stream = offer_stream(streams, run, kind, access);

	if (!stream)
		return;
	/* The stream began ahead of this worker, or has left it behind: begin it again here. */
	if (joined) {
		stream->order.identity = joined->order.identity;
		stream->order.owner = joined->order.owner;
		stream->order.spread = joined->order.spread;
		list_remove(&joined->link);
	}
	offers_add(&streams->offers, &stream->order);
}

static uint64_t step_length(enum sequence_kind kind, const struct named_file *from,
                            const struct named_file *to)
{
	uint64_t length = sequence_place(kind, to) - sequence_place(kind, from);

	return sequence_joins(kind, from, to) && length <= LONGEST_STEP ? length : 0;
}

/* The run that the file continues by the shortest step, or else a new one. */
static struct run *find_run(struct streams *streams, struct reader *reader,
                            const struct named_file *file)
{
	struct run *found = NULL, *oldest = reader->runs;
	uint64_t shortest = UINT64_MAX;

	for (struct run *run = reader->runs; run < reader->runs + RUNS_PER_READER; run++) {
		if (run->used_at && run->last.node.number == file->node.number)
			return NULL;
		for (int kind = 0; run->used_at && kind < SEQUENCE_KINDS; kind++) {
			uint64_t length = step_length(kind, &run->last, file);

			if (length && length < shortest) {
				shortest = length;
				found = run;
			}
		}
		if (run->used_at < oldest->used_at)
			oldest = run;
	}
	if (found)
		return found;
	*oldest = (struct run){.last = *file, .began_at = streams->opens};
	return oldest;
}

static void run_extend(struct run *run, const struct named_file *file)
{
	for (int kind = 0; kind < SEQUENCE_KINDS; kind++) {
		uint64_t length = step_length(kind, &run->last, file);

		/* In a small folder a shuffle makes short steps too, but seldom equal ones. */
		run->is_even[kind] = length == run->stride[kind];
		run->steps[kind] = !length                             ? 0
		                   : run->is_even[kind] || length <= 4 ? run->steps[kind] + 1
		                                                       : 1;
		run->stride[kind] = length;
	}
	run->last = *file;
}

static void streams_observe(struct predictor *predictor, const struct access *access)
{
	struct streams *streams = CONTAINER_OF(predictor, struct streams, predictor);
	struct reader *reader = &streams->readers[access->process % READERS];
	struct named_file file;

	if (access->kind != ACCESS_OPEN)
		return;
	streams->opens++;
	if ((access->predicted && list_is_empty(&streams->live)) ||
	    named_file_read(&file, streams->index, access->node) < 0)
		return;
	if (reader->process != access->process)
		*reader = (struct reader){.process = access->process};

	struct run *run = find_run(streams, reader, &file);

	if (!run)
		return;
	run_extend(run, &file);
	run->used_at = streams->opens;
	run->unpredicted = access->predicted ? 0 : run->unpredicted + 1;

	struct stream *stream =
		access->predicted ? find_stream(streams, &file, access, true) : NULL;

	if (stream) {
		stream->last = file;
		stream->used_at = streams->opens;
	} else if (run->unpredicted > CONVINCING_STEPS &&
	           MAX(run->steps[BY_PATH], run->steps[BY_NUMBER]) >= CONVINCING_STEPS) {
		run->unpredicted = 0;
		follow_run(streams, reader, run, access);
	}
}

static struct order *streams_take_order(struct predictor *predictor)
{
	return offers_take(&CONTAINER_OF(predictor, struct streams, predictor)->offers);
}

static void streams_free(struct predictor *predictor)
{
	struct streams *streams = CONTAINER_OF(predictor, struct streams, predictor);

	offers_discard(&streams->offers);
	free(streams);
}

struct predictor *streams_predictor_new(struct index *index)
{
	struct streams *streams = calloc(1, sizeof(*streams));

	if (!streams)
		return NULL;
	streams->predictor = (struct predictor){
		.observe = streams_observe,
		.take_order = streams_take_order,
		.free = streams_free,
	};
	streams->index = index;
	list_init(&streams->live);
	return &streams->predictor;
}
