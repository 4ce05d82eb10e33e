#include "cache/predict/readahead.h"

#include <stdlib.h>

#define RUNS 64
/* From the start of a file little evidence is enough. Elsewhere it must be more than one row. */
#define HEAD_RUN_BYTES (256 * KIB)
#define RUN_BYTES (2 * MIB)
/* The kernel's own readahead sends several reads at once, and they can overtake each other. */
#define DISORDER_BYTES (512 * KIB)

struct run {
	uint32_t node;
	uint64_t start, end;
	uint64_t bytes; /* read since the run began or was last offered */
	uint64_t used_at;
};

struct readahead {
	struct predictor predictor;
	struct index *index;
	struct run runs[RUNS];
	uint64_t reads;
};

struct rest_of_file {
	struct order order;
	uint32_t node;
	uint64_t block_count;
};

static int rest_sample(struct order *order, uint64_t position, struct span spans[MAX_SPANS])
{
	const struct rest_of_file *rest = CONTAINER_OF(order, struct rest_of_file, order);

	spans[0] = (struct span){rest->node, position * BLOCK_BYTES, BLOCK_BYTES};
	return position < rest->block_count ? 1 : -ENOENT;
}

static void rest_free(struct order *order, UNUSED bool was_wrong)
{
	free(CONTAINER_OF(order, struct rest_of_file, order));
}

static void offer_rest(struct readahead *readahead, const struct run *run, uint32_t process,
                       struct list *offers)
{
	struct node file;

	if (index_node(readahead->index, run->node, &file) < 0 || run->end >= file.size)
		return;

	struct rest_of_file *rest = malloc(sizeof(*rest));

	if (!rest)
		return;
	rest->order = (struct order){
		.predictor = "readahead",
		.identity = run - readahead->runs,
		.owner = process,
		.start = DIVIDE_UP(run->end, BLOCK_BYTES),
		.spread = 4 * MIB / BLOCK_BYTES,
		.sequential = true,
		.sample = rest_sample,
		.free = rest_free,
	};
	rest->node = run->node;
	rest->block_count = DIVIDE_UP(file.size, BLOCK_BYTES);
	list_append(offers, &rest->order.link);
}

static struct run *find_run(struct readahead *readahead, const struct access *access)
{
	struct run *oldest = readahead->runs;

	for (struct run *run = readahead->runs; run < readahead->runs + RUNS; run++) {
		if (run->node == access->node &&
		    access->offset - run->end + DISORDER_BYTES <= 2 * DISORDER_BYTES)
			return run;
		if (run->used_at < oldest->used_at)
			oldest = run;
	}
	*oldest = (struct run){.node = access->node, .start = access->offset};
	return oldest;
}

static void readahead_observe(struct predictor *predictor, const struct access *access,
                              struct list *offers)
{
	struct readahead *readahead = CONTAINER_OF(predictor, struct readahead, predictor);

	if (access->kind != ACCESS_READ || access->predicted)
		return;

	struct run *run = find_run(readahead, access);

	run->used_at = ++readahead->reads;
	run->end = MAX(run->end, access->offset + access->length);
	run->bytes += access->length;
	if (access->missed && run->bytes >= (run->start ? RUN_BYTES : HEAD_RUN_BYTES) &&
	    run->end - run->start > access->length) {
		run->bytes = 0;
		offer_rest(readahead, run, access->process, offers);
	}
}

static void readahead_free(struct predictor *predictor)
{
	free(CONTAINER_OF(predictor, struct readahead, predictor));
}

struct predictor *readahead_predictor_new(struct index *index)
{
	struct readahead *readahead = calloc(1, sizeof(*readahead));

	if (!readahead)
		return NULL;
	readahead->predictor = (struct predictor){
		.observe = readahead_observe,
		.free = readahead_free,
	};
	readahead->index = index;
	return &readahead->predictor;
}
