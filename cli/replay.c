#include "cache/replay/replay.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/size.h"
#include "cache/budget.h"
#include "cache/predict/trace.h"
#include "cache/replay/synthetic.h"
#include "cli/command.h"
#include "image/image.h"

#define MAX_FILES 200000000
#define MAX_RECORDS 400000000
/* Any seed that is too large to guess, so that the search is part of the result. */
#define SHUFFLE_SEED 0x7f4a7c15

struct request {
	enum storage_kind storage;
	const char *memory;
	bool list;
	uint64_t file_count, file_bytes;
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

	size_parse(request->memory, index_summary(index)->data_end, &options.memory_bytes);
	if (options.memory_bytes < MIN_BUDGET_BYTES)
		return error_say(error, -EINVAL, "--memory %s is %s, and a mount needs at least %s",
		                 request->memory, size_format(options.memory_bytes).text,
		                 size_format(MIN_BUDGET_BYTES).text);
	*out = replay_new(index, &options);
	return *out ? 0 : error_no_memory(error);
}

static int replay_shuffle(const struct request *request, struct error *error)
{
	const struct synthetic_loader loader = {
		.process = 1, .first_worker = 2, .workers = 2, .batch_size = 64};
	AUTO(index) index = NULL;
	AUTO(replay) replay = NULL;
	int status = synthetic_index(request->file_count, request->file_bytes, &index, error);

	if (status < 0 || (status = start_replay(request, index, &replay, error)) < 0)
		return status;

	AUTO_FREE uint32_t *nodes = synthetic_shuffle(index, request->file_count, SHUFFLE_SEED);

	if (!nodes || synthetic_epoch(replay, &loader, nodes, request->file_count) < 0)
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
	int status = image_open(location, &(struct store_options){0}, &image, error);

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
	static const char *const names[] = {"disk", "network", "object"};

	for (*storage = 0; *storage < ARRAY_SIZE(names); ++*storage)
		if (strcmp(text, names[*storage]) == 0)
			return true;
	return false;
}

static bool parse_option(struct request *request, int option, const char *text)
{
	uint64_t bytes;
	char *end;

	switch (option) {
	case 's':
		return parse_storage(text, &request->storage);
	case 'm':
		request->memory = text;
		return size_parse(text, 100, &bytes) == 0;
	case 'n':
		request->file_count = strtoull(text, &end, 10);
		return !*end && request->file_count > 0 && request->file_count <= MAX_FILES;
	case 'b':
		return size_parse(text, 0, &request->file_bytes) == 0 && request->file_bytes > 0 &&
		       request->file_bytes <= 1024 * GIB;
	default:
		return request->list = true;
	}
}

static const struct option long_options[] = {
	{"storage", required_argument, NULL, 's'}, {"memory", required_argument, NULL, 'm'},
	{"files", required_argument, NULL, 'n'},   {"file-size", required_argument, NULL, 'b'},
	{"list", no_argument, NULL, 'l'},          {0},
};

static int replay_main(const struct arguments *arguments, struct error *error)
{
	const struct given_option *given = arguments->options.items;
	struct request request = {.memory = "25%"};

	for (size_t i = 0; i < arguments->options.count; i++)
		if (!parse_option(&request, given[i].key, given[i].value))
			return command_misused(&replay_command, "--%s cannot be '%s'",
			                       given[i].long_name, given[i].value);

	bool is_generated = request.file_count && request.file_bytes && !request.list;

	if (is_generated
	            ? arguments->operand_count != 0
	            : arguments->operand_count != 2 || request.file_count || request.file_bytes)
		return command_misused(
			&replay_command,
			"give an image and a trace, or else --files and --file-size");
	if (request.file_count * DIVIDE_UP(request.file_bytes, BLOCK_BYTES) > MAX_RECORDS)
		return command_misused(&replay_command, "at most %s of data can be simulated",
		                       size_format((uint64_t)MAX_RECORDS * BLOCK_BYTES).text);

	if (is_generated)
		return replay_shuffle(&request, error);
	return use_trace(&request, arguments->operands[0], arguments->operands[1], error);
}

const struct command replay_command = {
	.name = "replay",
	.summary = "simulate a recorded or generated epoch",
	.help = "Usage: stridefs replay [OPTION]... IMAGE TRACE\n"
		"       stridefs replay [OPTION]... --files COUNT --file-size SIZE\n"
		"Run accesses through the real predictors and scheduler, on simulated storage. TRACE\n"
		"comes from a mount with -o trace_file=TRACE. The second form generates one epoch of\n"
		"an unseeded shuffle, with 2 workers and batches of 64.\n\n"
		"  --storage KIND    disk (the default), network or object\n"
		"  --memory SIZE     the budget; a percentage is of the data (default 25%)\n"
		"  --files COUNT     the number of generated files, up to 200 million\n"
		"  --file-size SIZE  the size of each\n"
		"  --list            only list the files in order of first use, for pack --order\n"
		"\nExample:\n"
		"  stridefs replay --files 1281167 --file-size 117K --memory 10%\n",
	.long_options = long_options,
	.run = replay_main,
};
