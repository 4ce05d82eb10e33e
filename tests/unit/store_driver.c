/*
 * Lets the Python tests talk to a store: store_driver LOCATION IDENTITY SETTINGS, then one command
 * a line. Each answer is a line, and that of a read that worked is followed by its bytes.
 *
 *   read FLAGS OFFSET LENGTH [OFFSET LENGTH]...   all at once;  "0", or "-ERRNO message", for each
 *   count                                         the counters, as JSON
 */
#include <semaphore.h>

#include "cli/settings.h"
#include "store/store.h"
#include "tests/unit/check.h"

static sem_t finished;
static int disk_cache_status; /* of the latest read */

static void count_finished(UNUSED struct store_request *request)
{
	sem_post(&finished);
}

static void read_ranges(struct store *store, char *numbers)
{
	ARRAY(struct store_request) requests = {0};
	unsigned flags = strtoul(numbers, &numbers, 10);

	while (*numbers == ' ') {
		struct store_request request = {.flags = flags, .done = count_finished};

		request.offset = strtoull(numbers, &numbers, 10);
		request.length = strtoull(numbers, &numbers, 10);
		request.buffer = store_allocate_buffer(request.length);
		CHECK(array_push(&requests, request) == 0);
	}
	for (size_t i = 0; i < requests.count; i++)
		store_submit(store, &requests.items[i]);
	for (size_t i = 0; i < requests.count; i++)
		sem_wait(&finished);
	for (size_t i = 0; i < requests.count; i++) {
		const struct store_request *request = &requests.items[i];

		printf("%d %s\n", request->status, request->status ? request->error.message : "");
		fwrite(request->data, 1, request->status ? 0 : request->length, stdout);
		disk_cache_status = request->disk_cache_status;
		free(request->buffer);
	}
	free(requests.items);
}

static void print_counters(struct store *store, UNUSED char *numbers)
{
	struct store_counters counters;

	store_count(store, &counters);
	printf("{\"requests\": %" PRIu64 ", \"bytes\": %" PRIu64 ", \"retries\": %" PRIu64
	       ", \"range_cache_bytes\": %" PRIu64 ", \"range_cache_failures\": %" PRIu64
	       ", \"disk_cache_error\": %d}\n",
	       counters.requests, counters.bytes, counters.retries, counters.range_cache_bytes,
	       counters.range_cache_failures, -disk_cache_status);
}

int main(int argc, char **argv)
{
	static struct settings settings;
	AUTO(store) store = NULL;
	AUTO_FREE char *line = NULL;
	struct error error = {""};

	CHECK(argc == 4 && sem_init(&finished, 0, 0) == 0);

	int status =
		settings_load(&settings, &(struct given_option){'o', .value = argv[3]}, 1, &error);

	if (status == 0)
		status = store_open(argv[1], &settings.mount.source.store, &store, &error);
	if (status == 0)
		status = store_attach_disk_cache(store, (uint64_t[]){atoi(argv[2]), 7}, &error);
	printf("%d %s\n", status, status ? error.message : store_name(store));
	for (size_t size = 0; !fflush(stdout) && status == 0 && getline(&line, &size, stdin) > 0;)
		(*line == 'r' ? read_ranges : print_counters)(store, line + strlen("read"));
	return 0;
}
