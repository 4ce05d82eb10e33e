#include "cache/replay/replay.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/size.h"
#include "cache/budget.h"
#include "cache/predict/trace.h"
#include "cache/replay/synthetic.h"
#include "cache/replay/trainer.h"
#include "cache/schedule/scratch.h"
#include "cli/command.h"
#include "image/image.h"

#define MAX_FILES 200000000
#define MAX_RECORDS 400000000
#define MAX_EPOCHS 1000
#define MAX_BATCH_SIZE 16384
/* Any seed that is too large to guess, so that the search is part of the result. */
#define SHUFFLE_SEED 0x7f4a7c15

struct request {
	enum storage_kind storage;
	const char *memory, *cache_size;
	bool list;

	/* Of a generated job. */
	bool describes_job, is_hooked;
	uint64_t file_count, file_bytes;
	uint64_t epochs, ranks, workers, batch_size, pace;
};

static void print_result(struct replay *replay)
{
	struct replay_result result = replay_settle(replay);
	double reads = (double)MAX(result.counters.reads, 1);

	printf("simulated  %.1f s, against %.1f s with one request for each read: %.1fx\n",
	       (double)result.elapsed_ns / NS_PER_S, (double)result.unaided_ns / NS_PER_S,
	       (double)result.unaided_ns / (double)MAX(result.elapsed_ns, 1));
	printf("reads      %" PRIu64 " (%s), %.1f%% from memory, %.1f%% predicted\n",
	       result.counters.reads, size_format(result.counters.read_bytes).text,
	       100 * (double)result.counters.hits / reads,
	       100 * (double)result.counters.predicted_reads / reads);
	printf("storage    %s in %" PRIu64 " requests, with %" PRIu64 " seeks\n",
	       size_format(result.bytes).text, result.requests, result.seeks);
	printf("cache      %s of the budget is left for data\n",
	       size_format(result.capacity_bytes).text);
}

static int start_replay(const struct request *request, struct index *index, struct replay **out,
                        struct error *error)
{
	struct replay_options options = {.storage = request->storage, .search = true};

	size_parse(request->memory, index_summary(index)->stored_bytes, &options.memory_bytes);
	size_parse(request->cache_size, index_summary(index)->stored_bytes, &options.scratch_bytes);
	if (options.memory_bytes < MIN_BUDGET_BYTES)
		return error_say(error, -EINVAL, "--memory %s is %s, and a mount needs at least %s",
		                 request->memory, size_format(options.memory_bytes).text,
		                 size_format(MIN_BUDGET_BYTES).text);
	if (options.scratch_bytes && (options.scratch_bytes >= index_summary(index)->stored_bytes ||
	                              !scratch_suits(index_summary(index))))
		return error_say(
			error, -EINVAL,
			"--cache-size simulates only a scratch file, which a mount uses if the data are larger and their blocks average 8 KiB or more");
	*out = replay_new(index, &options);
	return *out ? 0 : error_no_memory(error);
}

static void print_epoch(uint64_t number, const struct trainer_result *result)
{
	printf("epoch %-4" PRIu64 " %.1f s, ", number, (double)result->elapsed_ns / NS_PER_S);
	if (result->busy_ns)
		printf("%.1f%% busy, ", 100 * (double)result->busy_ns / (double)result->elapsed_ns);
	printf("longest wait for a batch %.1f s\n", (double)result->longest_wait_ns / NS_PER_S);
}

static int run_epochs(const struct request *request, struct index *index, struct trainer *trainer)
{
	uint32_t seed = request->ranks > 1 ? 0 : SHUFFLE_SEED;
	AUTO_FREE uint32_t *nodes = synthetic_shuffle(index, request->file_count, seed);

	for (uint64_t epoch = 1; epoch <= request->epochs; epoch++) {
		/* Under `shuffle=True` one seed does not follow from the last. */
		seed = request->ranks > 1 ? seed + 1 : seed * SHUFFLE_SEED;

		AUTO_FREE uint32_t *next = synthetic_shuffle(index, request->file_count, seed);
		struct trainer_result result;

		if (!nodes || !next ||
		    trainer_run_epoch(trainer, nodes, next, request->file_count, &result) < 0)
			return -ENOMEM;
		print_epoch(epoch, &result);
		free(nodes);
		nodes = TAKE(next);
	}
	return 0;
}

static int replay_job(const struct request *request, struct error *error)
{
	const struct trainer_options options = {
		.process = 1,
		.first_worker = 1 + request->ranks,
		.ranks = request->ranks,
		.workers = request->workers,
		.batch_size = request->batch_size,
		.step_ns = request->pace
	                           ? request->ranks * request->batch_size * NS_PER_S / request->pace
	                           : 0,
		.is_hooked = request->is_hooked,
	};
	AUTO(index) index = NULL;
	AUTO(replay) replay = NULL;
	int status = synthetic_index(request->file_count, request->file_bytes, &index, error);

	if (status < 0 || (status = start_replay(request, index, &replay, error)) < 0)
		return status;

	AUTO(trainer) trainer = trainer_new(replay, index, &options);

	if (!trainer || run_epochs(request, index, trainer) < 0)
		return error_no_memory(error);
	print_result(replay);
	return 0;
}

static int replay_trace(const struct request *request, struct trace_reader *trace,
                        struct error *error)
{
	AUTO(replay) replay = NULL;
	struct access access;
	int status = start_replay(request, trace->index, &replay, error);

	while (status >= 0 && (status = trace_read(trace, &access, error)) > 0)
		if ((status = replay_access(replay, &access)) < 0)
			return error_set(error, status, "cannot replay %s", trace->name);
	if (status < 0)
		return status;
	print_result(replay);
	return 0;
}

static int list_trace(struct trace_reader *trace, struct error *error)
{
	AUTO_FREE bool *listed = calloc(index_summary(trace->index)->node_count, sizeof(bool));
	char path[PATH_MAX];
	struct access access;
	int status = listed ? 0 : error_no_memory(error);

	while (status >= 0 && (status = trace_read(trace, &access, error)) > 0) {
		if (listed[access.node])
			continue;
		listed[access.node] = true;
		if ((status = index_path(trace->index, access.node, path)) < 0)
			return error_set(error, status, "cannot name a file of %s", trace->name);

		/* A list cannot name such a file, which is then laid out after the others. */
		if (!strpbrk(path, "\r\n"))
			puts(path);
	}
	return status;
}

static int use_trace(const struct request *request, const char *location, const char *name,
                     struct error *error)
{
	AUTO(image) image = NULL;
	int status = source_open_image(location, &(struct source_options){0}, &image, error);

	if (status < 0)
		return status;
	index_set_memory_limit(image->index, UINT64_MAX);

	struct trace_reader trace = {
		.stream = fopen(name, "re"), .name = name, .index = image->index};

	if (!trace.stream)
		return error_set(error, -errno, "cannot open %s", name);
	status = request->list ? list_trace(&trace, error) : replay_trace(request, &trace, error);
	fclose(trace.stream);
	return status;
}

static bool parse_storage(const char *text, enum storage_kind *storage)
{
	static const char *const names[] = {"disk", "network", "object", "far-network"};

	for (*storage = 0; *storage < ARRAY_SIZE(names); ++*storage)
		if (strcmp(text, names[*storage]) == 0)
			return true;
	return false;
}

static bool parse_count(const char *text, uint64_t most, uint64_t *count)
{
	char *end;

	*count = strtoull(text, &end, 10);
	return !*end && *count > 0 && *count <= most;
}

static bool parse_option(struct request *request, int option, const char *text)
{
	uint64_t bytes;

	request->describes_job |= !strchr("smcl", option);
	switch (option) {
	case 's':
		return parse_storage(text, &request->storage);
	case 'm':
		request->memory = text;
		return size_parse(text, 100, &bytes) == 0;
	case 'c':
		request->cache_size = text;
		return size_parse(text, 100, &bytes) == 0;
	case 'n':
		return parse_count(text, MAX_FILES, &request->file_count);
	case 'e':
		return parse_count(text, MAX_EPOCHS, &request->epochs);
	case 'k':
		return parse_count(text, REPLAY_READERS, &request->ranks);
	case 'w':
		return parse_count(text, REPLAY_READERS, &request->workers);
	case 'B':
		return parse_count(text, MAX_BATCH_SIZE, &request->batch_size);
	case 'p':
		return parse_count(text, NS_PER_S, &request->pace);
	case 'r':
		return request->is_hooked = true;
	case 'b':
		return size_parse(text, 0, &request->file_bytes) == 0 && request->file_bytes > 0 &&
		       request->file_bytes <= 1024 * GIB;
	default:
		return request->list = true;
	}
}

static const struct option long_options[] = {
	{"storage", required_argument, NULL, 's'},
	{"memory", required_argument, NULL, 'm'},
	{"files", required_argument, NULL, 'n'},
	{"file-size", required_argument, NULL, 'b'},
	{"list", no_argument, NULL, 'l'},
	{"cache-size", required_argument, NULL, 'c'},
	{"epochs", required_argument, NULL, 'e'},
	{"ranks", required_argument, NULL, 'k'},
	{"workers", required_argument, NULL, 'w'},
	{"batch-size", required_argument, NULL, 'B'},
	{"pace", required_argument, NULL, 'p'},
	{"run", no_argument, NULL, 'r'},
	{0},
};

static int replay_main(const struct arguments *arguments, struct error *error)
{
	const struct given_option *given = arguments->options.items;
	struct request request = {.memory = "25%",
	                          .cache_size = "0",
	                          .epochs = 1,
	                          .ranks = 1,
	                          .workers = 2,
	                          .batch_size = 64};

	for (size_t i = 0; i < arguments->options.count; i++)
		if (!parse_option(&request, given[i].key, given[i].value))
			return command_misused(&replay_command, "--%s cannot be '%s'",
			                       given[i].long_name, given[i].value);

	bool is_generated = request.file_count && request.file_bytes && !request.list;

	if (is_generated ? arguments->operand_count != 0
	                 : arguments->operand_count != 2 || request.describes_job)
		return command_misused(
			&replay_command,
			"give an image and a trace, or else --files and --file-size");
	if (request.file_count * DIVIDE_UP(request.file_bytes, BLOCK_BYTES) > MAX_RECORDS)
		return command_misused(&replay_command, "at most %s of data can be simulated",
		                       size_format((uint64_t)MAX_RECORDS * BLOCK_BYTES).text);
	if (is_generated && (request.ranks * request.workers > REPLAY_READERS ||
	                     request.ranks > request.file_count))
		return command_misused(
			&replay_command,
			"at most %d workers can be simulated, and each rank needs a file",
			REPLAY_READERS);

	if (is_generated)
		return replay_job(&request, error);
	return use_trace(&request, arguments->operands[0], arguments->operands[1], error);
}

const struct command replay_command = {
	.name = "replay",
	.summary = "simulate a recorded or generated job",
	.help = "Usage: stridefs replay [OPTION]... IMAGE TRACE\n"
		"       stridefs replay [OPTION]... --files COUNT --file-size SIZE\n"
		"Run accesses through the real predictors and scheduler, on simulated storage. TRACE\n"
		"comes from a mount with -o trace_file=TRACE. The second form generates a training\n"
		"job: an unseeded shuffle, or with several ranks a DistributedSampler.\n\n"
		"  --storage KIND     disk (the default), network, far-network or object\n"
		"  --memory SIZE      the budget; a percentage is of the data (default 25%)\n"
		"  --cache-size SIZE  a scratch file for the laps, on an SSD (default none)\n"
		"  --list             only list the files in order of first use, for pack --order\n\n"
		"  --files COUNT      the number of generated files, up to 200 million\n"
		"  --file-size SIZE   the size of each\n"
		"  --epochs COUNT     (default 1)\n"
		"  --ranks COUNT      trainers that take each step together (default 1)\n"
		"  --workers COUNT    of each rank (default 2)\n"
		"  --batch-size COUNT (default 64)\n"
		"  --pace COUNT       the samples a second that all ranks could train on (default: any)\n"
		"  --run              as under 'stridefs run', which tells the order and the pace\n"
		"\nExample:\n"
		"  stridefs replay --files 1281167 --file-size 117K --memory 10% --ranks 8 --pace 400\n",
	.long_options = long_options,
	.run = replay_main,
};
