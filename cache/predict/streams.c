/*
 * A loader's workers each read a batch and skip the batches of the others. Fetching for each alone
 * would pass over the disk once per worker, so one stream serves them all. How far apart they may
 * be is plain from where they begin: a batch apart, all at about the same time.
 */
#include "cache/predict/streams.h"

#include <stdlib.h>

#include "base/list.h"
#include "base/process_slots.h"
#include "cache/predict/runs.h"

#define CONVINCING_STEPS 3
#define LONGEST_GAP 4096
#define LARGEST_BATCH 2048
/* Enough for workers whose batches are so small that their skips pass for steps. */
#define LEAST_SPREAD (2 * LONGEST_STEP + 32)
/* Opens by anyone, after which a process is not new and a stream is not being read. */
#define LATELY 1024

struct stream_reader {
	uint32_t process, parent;
	uint64_t born_at;
	uint32_t spread;
	bool skips_others; /* the files between its steps are read on another machine */
	struct runs runs;
};

struct stream {
	struct order order;
	struct list link;
	struct streams *streams;
	enum sequence_kind kind;
	struct named_file last;
	uint32_t parent;
	uint64_t first_place, stride;
	uint64_t found_at; /* the position of the last file that sample() found */
	uint64_t offered_at, used_at;
};

struct streams {
	struct predictor predictor;
	struct index *index;
	struct process_slots slots;
	struct stream_reader readers[PROCESS_SLOTS];
	struct list live;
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
	struct stream_reader *readers = stream->streams->readers;

	for (struct stream_reader *reader = readers; was_wrong && reader < readers + PROCESS_SLOTS;
	     reader++) {
		if (reader->parent == stream->parent) {
			reader->spread = LEAST_SPREAD;
			reader->skips_others = stream->stride == 1;
		}
	}
	list_remove(&stream->link);
	free(stream);
}

/* The nearest of the family's streams. features/ and labels/ may be neighbours, yet are two. */
static struct stream *find_stream(struct streams *streams, const struct stream_reader *reader,
                                  const struct run *run)
{
	bool is_paired = runs_alternate(&reader->runs, run, true);
	struct stream *nearest = NULL;
	uint64_t least = reader->spread;

	LIST_FOR_EACH(link, &streams->live) {
		struct stream *stream = CONTAINER_OF(link, struct stream, link);
		uint64_t here = sequence_place(stream->kind, &run->last);
		uint64_t there = sequence_place(stream->kind, &stream->last);
		uint64_t distance = (MAX(here, there) - MIN(here, there)) / stream->stride;

		if (stream->parent == reader->parent && distance < least &&
		    streams->opens - stream->used_at < LATELY &&
		    sequence_joins(stream->kind, &stream->last, &run->last) &&
		    (!is_paired || stream->last.node.parent == run->last.node.parent)) {
			nearest = stream;
			least = distance;
		}
	}
	return nearest;
}

static bool is_first_run(const struct streams *streams, const struct stream_reader *reader,
                         const struct run *run)
{
	return run->began_at && run->began_at <= RUNS_PER_PROCESS &&
	       streams->opens - reader->born_at < LATELY;
}

/* Workers run the same code, so their first runs lie in one slot, in the order of their pids. */
static void measure_family(struct streams *streams, struct stream_reader *reader,
                           const struct run *run)
{
	enum sequence_kind kind = run_kind(run);
	uint64_t low = UINT64_MAX, high = 0, workers = 0;

	for (struct stream_reader *other = streams->readers;
	     other < streams->readers + PROCESS_SLOTS; other++) {
		const struct run *like = &other->runs.slots[run - reader->runs.slots];

		if (other->parent == reader->parent && is_first_run(streams, other, like) &&
		    sequence_joins(kind, &like->last, &run->last)) {
			if ((other->process < reader->process) !=
			    (like->steps[kind].first_place < run->steps[kind].first_place))
				return;
			low = MIN(low, like->steps[kind].first_place);
			high = MAX(high, like->steps[kind].first_place);
			workers++;
		}
	}
	if (workers < 2 || high - low > (workers - 1) * LARGEST_BATCH)
		return;

	/* Each worker may be two batches ahead of the training loop. */
	uint32_t spread = LEAST_SPREAD + 3 * (high - low) / (workers - 1) * workers;

	for (struct stream_reader *other = streams->readers;
	     other < streams->readers + PROCESS_SLOTS; other++)
		if (other->parent == reader->parent)
			other->spread = spread;
	LIST_FOR_EACH(link, &streams->live) {
		struct stream *stream = CONTAINER_OF(link, struct stream, link);

		if (stream->parent == reader->parent &&
		    streams->opens - stream->offered_at < LATELY) {
			stream->order.spread = spread;
			stream->order.owner = reader->parent;
		}
	}
}

/* A process that takes up a new run has left its old one, unless it alternates between them. */
static uint64_t identify(const struct stream_reader *reader, const struct run *run)
{
	uint64_t slot =
		runs_alternate(&reader->runs, run, false) ? 1 + run - reader->runs.slots : 0;

	return (uint64_t)reader->process << 32 | slot;
}

static void offer_stream(struct streams *streams, const struct stream_reader *reader,
                         const struct run *run, struct stream *replaced, struct list *offers)
{
	struct stream *stream = malloc(sizeof(*stream));
	enum sequence_kind kind = run_kind(run);
	bool strides = reader->skips_others && run->steps[kind].is_even;

	if (!stream)
		return;
	*stream = (struct stream){
		.streams = streams,
		.kind = kind,
		.last = run->last,
		.parent = reader->parent,
		.first_place = sequence_place(kind, &run->last),
		.stride = strides ? run->steps[kind].length : 1,
		.offered_at = streams->opens,
		.used_at = streams->opens,
	};
	stream->order = (struct order){
		.predictor = "streams",
		.identity = replaced ? replaced->order.identity : identify(reader, run),
		.owner = reader->spread > LEAST_SPREAD ? reader->parent : reader->process,
		.start = 1,
		.spread = reader->spread,
		.sequential = true,
		.sample = stream_sample,
		.free = stream_free,
	};
	if (replaced)
		list_remove(&replaced->link);
	list_append(&streams->live, &stream->link);
	list_append(offers, &stream->order.link);
}

static void follow_run(struct streams *streams, const struct stream_reader *reader,
                       const struct run *run, struct list *offers)
{
	struct stream *near = find_stream(streams, reader, run);

	/* An order takes a moment to come into force, and until then its reads look unpredicted. */
	if (near && near->kind == run_kind(run) &&
	    streams->opens - near->offered_at < LEAST_SPREAD &&
	    sequence_place(near->kind, &run->last) > near->first_place)
		return;
	offer_stream(streams, reader, run, near, offers);
}

static void streams_observe(struct predictor *predictor, const struct access *access,
                            struct list *offers)
{
	struct streams *streams = CONTAINER_OF(predictor, struct streams, predictor);
	struct named_file file;

	if (access->kind != ACCESS_OPEN)
		return;
	streams->opens++;
	if ((access->predicted && list_is_empty(&streams->live)) ||
	    named_file_read(&file, streams->index, access->node) < 0)
		return;

	struct stream_reader *reader =
		&streams->readers[process_slots_take(&streams->slots, access->process)];

	if (reader->process != access->process || !reader->born_at)
		*reader = (struct stream_reader){
			.process = access->process,
			.parent = access->parent,
			.born_at = streams->opens,
			.spread = LEAST_SPREAD,
		};

	struct run *run = runs_add(&reader->runs, &file);

	if (!run)
		return;

	unsigned steps = run->steps[run_kind(run)].count;

	if (steps == CONVINCING_STEPS && is_first_run(streams, reader, run))
		measure_family(streams, reader, run);
	run->unpredicted = access->predicted ? 0 : run->unpredicted + 1;

	struct stream *stream = access->predicted ? find_stream(streams, reader, run) : NULL;

	if (stream) {
		stream->last = file;
		stream->used_at = streams->opens;
	} else if (run->unpredicted > CONVINCING_STEPS && steps >= CONVINCING_STEPS) {
		run->unpredicted = 0;
		follow_run(streams, reader, run, offers);
	}
}

static void streams_free(struct predictor *predictor)
{
	free(CONTAINER_OF(predictor, struct streams, predictor));
}

struct predictor *streams_predictor_new(struct index *index)
{
	struct streams *streams = calloc(1, sizeof(*streams));

	if (!streams)
		return NULL;
	streams->predictor = (struct predictor){
		.observe = streams_observe,
		.free = streams_free,
	};
	streams->index = index;
	list_init(&streams->live);
	return &streams->predictor;
}
