#include "cache/replay/trainer.h"

#include <string.h>

#include "base/clock.h"
#include "cache/predict/hint_protocol.h"

#define PREFETCH_FACTOR 2
#define SPANS_PER_HINT 512
#define STEPS_REPORT_NS (2 * NS_PER_S)

struct worker {
	uint32_t process;
	uint64_t position; /* in its rank's part of the epoch */
	struct access read;
	uint64_t left_bytes; /* of the sample, to be read */
	enum {
		IDLE,
		READING,
		DECODING
	} state;
	uint64_t decoded_at_ns;
};

struct rank {
	uint32_t process;
	struct worker *workers;
	uint64_t length; /* of its part of the epoch */
	uint64_t taken_batches;

	/* The hook's: positions in an order that goes on from epoch to epoch. */
	uint64_t epoch_start, sent, ring_capacity;
};

struct trainer {
	struct replay *replay;
	struct index *index;
	struct trainer_options options;
	uint32_t next_process;

	const uint32_t *nodes, *guess;
	uint64_t steps, step_end_ns;
	uint64_t reported_steps, report_due_ns;
	bool is_mostly_busy;
	struct trainer_result result;
	struct worker workers[REPLAY_READERS];
	struct rank ranks[];
};

struct trainer *trainer_new(struct replay *replay, struct index *index,
                            const struct trainer_options *options)
{
	struct trainer *trainer =
		calloc(1, sizeof(*trainer) + options->ranks * sizeof(struct rank));

	assert(options->workers > 0 && options->ranks * options->workers <= REPLAY_READERS);
	if (!trainer)
		return NULL;
	trainer->replay = replay;
	trainer->index = index;
	trainer->options = *options;
	trainer->next_process = options->first_worker;
	for (size_t i = 0; i < options->ranks; i++)
		trainer->ranks[i] =
			(struct rank){.process = options->process + i,
		                      .workers = trainer->workers + i * options->workers};
	return trainer;
}

void trainer_free(struct trainer *trainer)
{
	free(trainer);
}

/* A position past the epoch's end lies in the guess. */
static uint32_t node_at(const struct trainer *trainer, const struct rank *rank, uint64_t position)
{
	const uint32_t *nodes = position < rank->length ? trainer->nodes : trainer->guess;

	assert(nodes && rank->length > 0);
	return nodes[position % rank->length * trainer->options.ranks + (rank - trainer->ranks)];
}

/* Returns the reply's first word, or 0. */
static uint64_t hint(struct trainer *trainer, const struct rank *rank, enum hint_kind kind,
                     const void *body, size_t length)
{
	struct {
		struct hint_header header;
		struct hint_span body[SPANS_PER_HINT];
	} message;
	uint64_t loader = trainer->options.first_worker + (rank - trainer->ranks), reply = 0;

	message.header = (struct hint_header){HINT_VERSION, kind, loader};
	memcpy(message.body, body, length);
	if (replay_hint(trainer->replay, &message, sizeof(message.header) + length, sizeof(message),
	                rank->process) > 0)
		memcpy(&reply, &message, sizeof(reply));
	return reply;
}

static uint32_t spread_of(const struct trainer_options *options)
{
	return PREFETCH_FACTOR * options->workers * options->batch_size;
}

static void send_order(struct trainer *trainer, struct rank *rank)
{
	uint64_t unread = rank->epoch_start + rank->taken_batches * trainer->options.batch_size;
	bool goes_on = trainer->guess && (rank->epoch_start || trainer->is_mostly_busy);
	uint64_t end = MIN(unread - MIN(unread, spread_of(&trainer->options)) + rank->ring_capacity,
	                   rank->epoch_start + rank->length * (goes_on ? 2 : 1));

	while (rank->sent < end) {
		struct hint_span spans[SPANS_PER_HINT];
		size_t count = MIN(end - rank->sent, SPANS_PER_HINT);

		for (size_t i = 0; i < count; i++, rank->sent++)
			spans[i] = (struct hint_span){
				node_at(trainer, rank, rank->sent - rank->epoch_start),
				HINT_WHOLE_FILE, 0};
		hint(trainer, rank, HINT_APPEND, spans, count * sizeof(*spans));
	}
}

static void begin_order(struct trainer *trainer, struct rank *rank)
{
	struct hint_begin begin = {.end = rank->length * (trainer->guess ? 2 : 1),
	                           .width = 1,
	                           .follows_disk = true,
	                           .spread = spread_of(&trainer->options)};

	for (uint64_t i = 1; i < MIN(rank->length, 16); i++)
		begin.follows_disk &= node_at(trainer, rank, i - 1) < node_at(trainer, rank, i);
	rank->epoch_start = rank->sent = 0;
	rank->ring_capacity = hint(trainer, rank, HINT_BEGIN, &begin, sizeof(begin));
	if (trainer->guess)
		hint(trainer, rank, HINT_CONTINUE, &begin, 0);
}

static void report_steps(struct trainer *trainer)
{
	uint64_t steps = trainer->steps - trainer->reported_steps;
	struct hint_steps report = {.samples = steps * trainer->options.batch_size,
	                            .busy_ns = steps * trainer->options.step_ns};

	if (trainer->steps < 2 - (trainer->options.step_ns >= NS_PER_MS) || !steps ||
	    replay_now_ns(trainer->replay) < trainer->report_due_ns)
		return;
	for (uint32_t i = 0; i < trainer->options.ranks; i++)
		hint(trainer, &trainer->ranks[i], HINT_STEPS, &report, sizeof(report));
	trainer->is_mostly_busy = 2 * report.busy_ns + trainer->report_due_ns >
	                          replay_now_ns(trainer->replay) + STEPS_REPORT_NS;
	trainer->reported_steps = trainer->steps;
	trainer->report_due_ns = replay_now_ns(trainer->replay) + STEPS_REPORT_NS;
}

static int open_sample(struct trainer *trainer, const struct rank *rank, struct worker *worker)
{
	struct node file = {0};
	uint32_t node = node_at(trainer, rank, worker->position);
	int status = index_node(trainer->index, node, &file);

	worker->read = (struct access){.kind = ACCESS_OPEN,
	                               .node = node,
	                               .process = worker->process,
	                               .parent = rank->process};
	worker->left_bytes = file.size;
	worker->state = READING;
	return status < 0 ? status : replay_access(trainer->replay, &worker->read);
}

/* Does one thing, if it can. Returns 1 if it did, 0 or a negative errno. */
static int move_worker(struct trainer *trainer, const struct rank *rank, struct worker *worker)
{
	const struct trainer_options *options = &trainer->options;
	uint64_t now_ns = replay_now_ns(trainer->replay);
	int status = 0;

	if (worker->state == IDLE) {
		if (worker->position >=
		    MIN(rank->taken_batches * options->batch_size + spread_of(options),
		        rank->length))
			return 0;
		status = open_sample(trainer, rank, worker);
	} else if (worker->state == DECODING) {
		if (now_ns < worker->decoded_at_ns)
			return 0;
		worker->state = IDLE;
		if (++worker->position % options->batch_size == 0)
			worker->position += (uint64_t)(options->workers - 1) * options->batch_size;
	} else if (replay_is_reading(trainer->replay, worker->process)) {
		return 0;
	} else if (worker->left_bytes) {
		worker->read.kind = ACCESS_READ;
		worker->read.offset += worker->read.length;
		worker->read.length = MIN(worker->left_bytes, MAX_READ_BYTES);
		worker->left_bytes -= worker->read.length;
		status = replay_access(trainer->replay, &worker->read);
	} else {
		worker->state = DECODING;
		worker->decoded_at_ns = now_ns + options->decode_ns;
	}
	return status < 0 ? status : 1;
}

/* Hands each rank its batch if it is waiting for one, and begins the step once all have theirs. */
static bool move_ranks(struct trainer *trainer)
{
	const struct trainer_options *options = &trainer->options;
	uint64_t now_ns = replay_now_ns(trainer->replay), ready = 0;
	bool has_moved = false;

	assert(options->workers > 0);
	if (now_ns < trainer->step_end_ns)
		return false;
	if (options->is_hooked)
		report_steps(trainer);
	for (struct rank *rank = trainer->ranks; rank < trainer->ranks + options->ranks; rank++) {
		const struct worker *worker = &rank->workers[trainer->steps % options->workers];
		uint64_t end = MIN((trainer->steps + 1) * options->batch_size, rank->length);

		if (rank->taken_batches == trainer->steps && worker->position >= end) {
			rank->taken_batches++;
			has_moved = true;
			if (options->is_hooked)
				send_order(trainer, rank);
		}
		ready += rank->taken_batches > trainer->steps;
	}
	if (ready == options->ranks) {
		trainer->result.longest_wait_ns =
			MAX(trainer->result.longest_wait_ns, now_ns - trainer->step_end_ns);
		trainer->result.busy_ns += options->step_ns;
		trainer->step_end_ns = now_ns + options->step_ns;
		trainer->steps++;
	}
	return has_moved;
}

/* Lets each that can do one thing, or else time pass. */
static int move(struct trainer *trainer)
{
	uint64_t now_ns = replay_now_ns(trainer->replay);
	bool has_moved = move_ranks(trainer);
	uint64_t due_ns = trainer->step_end_ns > now_ns ? trainer->step_end_ns : NEVER_NS;

	for (uint32_t i = 0; i < trainer->options.ranks * trainer->options.workers; i++) {
		struct worker *worker = &trainer->workers[i];
		int status =
			move_worker(trainer, &trainer->ranks[i / trainer->options.workers], worker);

		if (status < 0)
			return status;
		has_moved |= status;
		if (worker->state == DECODING)
			due_ns = MIN(due_ns, worker->decoded_at_ns);
	}
	if (!has_moved)
		replay_advance(trainer->replay, due_ns);
	return 0;
}

int trainer_run_epoch(struct trainer *trainer, const uint32_t *nodes, const uint32_t *guess,
                      size_t count, struct trainer_result *result)
{
	const struct trainer_options *options = &trainer->options;
	uint64_t start_ns = replay_now_ns(trainer->replay), length = count / options->ranks;
	bool was_guessed = trainer->guess == nodes;
	int status = 0;

	trainer->nodes = nodes;
	trainer->guess = guess;
	trainer->steps = trainer->reported_steps = trainer->report_due_ns = 0;
	trainer->step_end_ns = start_ns;
	trainer->result = (struct trainer_result){0};
	for (struct rank *rank = trainer->ranks; rank < trainer->ranks + options->ranks; rank++) {
		rank->epoch_start += rank->length;
		rank->length = length;
		rank->taken_batches = 0;
		for (uint64_t i = 0; i < options->workers; i++)
			rank->workers[i] = (struct worker){.process = trainer->next_process++,
			                                   .position = i * options->batch_size};
		if (!options->is_hooked)
			continue;
		hint(trainer, rank, HINT_STEPS, &(struct hint_steps){0}, sizeof(struct hint_steps));
		if (!was_guessed)
			begin_order(trainer, rank);
		send_order(trainer, rank);
	}
	while (status == 0 && trainer->steps * options->batch_size < length)
		status = move(trainer);
	while (replay_now_ns(trainer->replay) < trainer->step_end_ns)
		replay_advance(trainer->replay, trainer->step_end_ns);
	*result = trainer->result;
	result->elapsed_ns = replay_now_ns(trainer->replay) - start_ns;
	return status;
}
