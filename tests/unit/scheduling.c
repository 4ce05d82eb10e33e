/* The predictors and the scheduler together, on simulated storage. */
#include "base/clock.h"
#include "cache/predict/hint_protocol.h"
#include "cache/replay/synthetic.h"
#include "cache/replay/trainer.h"
#include "tests/unit/fake_index.h"

#define FILE_BYTES 100000
#define FILES 12000
#define DATA_BYTES ((uint64_t)FILES * FILE_BYTES)
#define QUARTER (DATA_BYTES / 4)
/* Small enough that the shuffle predictor guesses it from the first reads. */
#define EASY_SEED 7

struct bench {
	struct index *index;
	struct replay *replay;
	struct replay_result before;
	uint64_t decode_ns;
	uint32_t next_process;
};

static void bench_close(struct bench *bench)
{
	replay_free(bench->replay);
	index_close(bench->index);
}

#define BENCH __attribute__((cleanup(bench_close))) struct bench

static struct bench bench_on(struct index *index, struct replay_options options)
{
	/* The invariants take long to check, so only the property test does that at every step. */
	options.check_interval = options.check_interval ? options.check_interval : 499;

	return (struct bench){index, replay_new(index, &options), .next_process = 100};
}

static struct bench bench_open(struct replay_options options)
{
	struct index *index;

	CHECK(synthetic_index(FILES, FILE_BYTES, &index, NULL) == 0);
	return bench_on(index, options);
}

#define BENCH_OPEN(...) bench_open((struct replay_options){__VA_ARGS__})

/* What has happened since the last call. */
static struct replay_result measure(struct bench *bench)
{
	struct replay_result now = replay_settle(bench->replay), result = now;

	result.elapsed_ns -= bench->before.elapsed_ns;
	result.bytes -= bench->before.bytes;
	result.seeks -= bench->before.seeks;
	result.counters.reads -= bench->before.counters.reads;
	result.counters.hits -= bench->before.counters.hits;
	result.counters.predicted_reads -= bench->before.counters.predicted_reads;
	result.counters.wait_ns -= bench->before.counters.wait_ns;
	bench->before = now;
	printf("%.2f s, %" PRIu64 " MB, %" PRIu64 " seeks; of %" PRIu64 " reads %" PRIu64
	       " hit, %" PRIu64 " predicted; peak %.2f\n",
	       (double)result.elapsed_ns / NS_PER_S, result.bytes / 1000000, result.seeks,
	       result.counters.reads, result.counters.hits, result.counters.predicted_reads,
	       (double)result.peak_bytes / (double)result.capacity_bytes);
	fflush(stdout);
	CHECK(result.peak_bytes <= result.capacity_bytes + 6 * MIB);
	return result;
}

static struct replay_result run_epoch(struct bench *bench, const uint32_t *nodes, size_t count,
                                      uint32_t workers, uint32_t batch_size)
{
	/* Each epoch has new workers under one parent. */
	struct trainer_options options = {.process = 1,
	                                  .first_worker = bench->next_process,
	                                  .ranks = 1,
	                                  .workers = workers,
	                                  .batch_size = batch_size,
	                                  .decode_ns = bench->decode_ns};
	AUTO(trainer) trainer = trainer_new(bench->replay, bench->index, &options);

	bench->next_process += workers;
	CHECK(trainer_run_epoch(trainer, nodes, NULL, count, &(struct trainer_result){0}) == 0);
	return measure(bench);
}

static uint32_t *in_order(struct bench *bench)
{
	uint32_t *nodes = calloc(FILES, sizeof(*nodes));

	for (uint32_t i = 0; nodes && i < FILES; i++)
		nodes[i] = synthetic_node(bench->index, i);
	return nodes;
}

/* A shuffle that is not PyTorch's. */
static void scramble(uint32_t *nodes, size_t count, uint64_t seed)
{
	for (size_t i = count - 1; i > 0; i--) {
		size_t other = test_random(&seed) % (i + 1);
		uint32_t node = nodes[i];

		nodes[i] = nodes[other];
		nodes[other] = node;
	}
}

static struct replay_result run_shuffle(struct bench *bench, uint32_t seed, size_t count)
{
	AUTO_FREE uint32_t *nodes = synthetic_shuffle(bench->index, FILES, seed);

	return run_epoch(bench, nodes, count, 2, 32);
}

static void data_that_fit_are_streamed_once(void)
{
	BENCH bench = BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = 2 * DATA_BYTES);
	struct replay_result cold = run_shuffle(&bench, 1, FILES);
	struct replay_result warm = run_shuffle(&bench, 2, FILES);

	CHECK(cold.bytes < DATA_BYTES * 102 / 100 && cold.seeks < 120);
	CHECK(warm.bytes == 0 && warm.counters.hits == FILES);
}

static void data_that_barely_fit_leave_room_for_an_object_stores_buffers(void)
{
	BENCH bench =
		BENCH_OPEN(.storage = STORAGE_OBJECT_STORE, .memory_bytes = DATA_BYTES * 12 / 10);

	run_shuffle(&bench, 1, FILES);
	CHECK(run_shuffle(&bench, 2, FILES).bytes == 0);
}

static void the_first_batch_is_served_before_the_stream(void)
{
	BENCH bench = BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = 2 * DATA_BYTES);
	AUTO_FREE uint32_t *nodes = synthetic_shuffle(bench.index, FILES, 1);

	CHECK(run_epoch(&bench, nodes, 60, 1, 60).bytes < DATA_BYTES / 20);
}

static void every_rank_gets_its_first_batch_before_a_long_stream(void)
{
	const uint32_t files = 20 * FILES, ranks = 8, batch_size = 100;
	const uint64_t data_bytes = 20 * DATA_BYTES;
	struct index *index;

	CHECK(synthetic_index(files, FILE_BYTES, &index, NULL) == 0);

	BENCH bench = bench_on(index, (struct replay_options){.memory_bytes = 2 * data_bytes});
	AUTO_FREE uint32_t *nodes = synthetic_shuffle(index, files, 1);

	for (uint32_t i = 0; i < ranks * batch_size; i++)
		CHECK(replay_file(bench.replay, nodes[i], 20 + i % ranks, 10 + i % ranks) == 0);
	CHECK(measure(&bench).bytes < data_bytes / 10);
}

static void a_job_that_joins_a_stream_gets_its_first_batch_too(void)
{
	BENCH bench = BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = 2 * DATA_BYTES);
	AUTO_FREE uint32_t *nodes = synthetic_shuffle(bench.index, FILES, 1);

	for (uint32_t i = 0; i < 2 * 60; i++)
		CHECK(replay_file(bench.replay, nodes[i], 20 + i / 60, 10 + i / 60) == 0);
	CHECK(measure(&bench).bytes < DATA_BYTES / 20);
}

static void a_few_files_do_not_start_a_stream(void)
{
	BENCH bench = BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = 2 * DATA_BYTES);

	bench.decode_ns = NS_PER_S;

	CHECK(run_shuffle(&bench, 1, 10).bytes == 10 * FILE_BYTES);
}

static void browsing_starts_no_stream_however_long_it_goes_on(void)
{
	BENCH bench = BENCH_OPEN(.storage = STORAGE_OBJECT_STORE, .memory_bytes = 2 * DATA_BYTES);

	bench.decode_ns = NS_PER_S;
	AUTO_FREE uint32_t *nodes = synthetic_shuffle(bench.index, FILES, 1);

	CHECK(run_epoch(&bench, nodes, 500, 1, 1).bytes == 500 * FILE_BYTES);
}

static void a_known_shuffle_takes_about_three_laps_with_a_quarter_in_memory(void)
{
	BENCH bench =
		BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = QUARTER, .search = true);
	struct replay_result result = run_shuffle(&bench, EASY_SEED, FILES);

	CHECK(result.seek_bound && result.counters.predicted_reads > FILES * 97 / 100);
	CHECK(result.bytes < DATA_BYTES * 35 / 10 && result.seeks < FILES / 25);
}

static void a_slow_loader_does_not_turn_laps_into_seeks(void)
{
	BENCH bench =
		BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = QUARTER, .search = true);

	bench.decode_ns = 10 * NS_PER_MS;
	struct replay_result result = run_shuffle(&bench, EASY_SEED, FILES);

	CHECK(result.counters.hits > FILES * 95 / 100 && result.seeks < FILES / 25);
}

static void storage_that_works_in_parallel_fetches_little_but_what_is_read(void)
{
	for (enum storage_kind storage = STORAGE_NETWORK; storage <= STORAGE_OBJECT_STORE;
	     storage++) {
		BENCH bench =
			BENCH_OPEN(.storage = storage, .memory_bytes = QUARTER, .search = true);

		bench.decode_ns = 2 * NS_PER_MS;
		struct replay_result result = run_shuffle(&bench, EASY_SEED, FILES);

		CHECK(!result.seek_bound && result.bytes < DATA_BYTES * 12 / 10);
		CHECK(result.counters.hits > FILES * 98 / 100);
	}
}

static void storage_is_told_apart_by_files_of_any_size(void)
{
	for (uint64_t file_bytes = 1000; file_bytes < 4 * MIB; file_bytes *= 5) {
		for (enum storage_kind storage = STORAGE_HARD_DISK; storage <= STORAGE_NETWORK;
		     storage++) {
			struct index *index;

			CHECK(synthetic_index(FILES, file_bytes, &index, NULL) == 0);

			BENCH bench =
				bench_on(index, (struct replay_options){.storage = storage,
			                                                .memory_bytes = 64 * MIB});

			CHECK(run_shuffle(&bench, 1, 14).seek_bound ==
			      (storage == STORAGE_HARD_DISK));
		}
	}
}

static void on_a_network_a_file_is_fetched_at_its_open_while_opens_lead_to_reads(void)
{
	BENCH bench = BENCH_OPEN(.storage = STORAGE_NETWORK, .memory_bytes = QUARTER);
	AUTO_FREE uint32_t *nodes = in_order(&bench);

	scramble(nodes, FILES, 1);
	run_epoch(&bench, nodes, 12, 1, 12);
	for (size_t i = 12; i < 1000; i++)
		CHECK(replay_access(bench.replay,
		                    &(struct access){ACCESS_OPEN, nodes[i], 7, .parent = 1}) == 0);
	for (int event = 0; event < 100; event++)
		replay_advance(bench.replay, NEVER_NS);

	uint64_t bytes = measure(&bench).bytes;

	CHECK(bytes >= FILE_BYTES && bytes <= 8 * FILE_BYTES);
}

static void workers_in_path_order_share_one_stream(void)
{
	static const uint32_t shapes[][2] = {{1, 1},  {2, 64},  {4, 1},  {8, 16},
	                                     {8, 64}, {3, 250}, {16, 8}, {8, 256}};

	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		BENCH bench = BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = QUARTER);
		AUTO_FREE uint32_t *nodes = in_order(&bench);
		struct replay_result result =
			run_epoch(&bench, nodes, FILES, shapes[i][0], shapes[i][1]);

		CHECK(result.bytes < DATA_BYTES * 105 / 100 && result.seeks < 100);
	}
}

static void a_rank_on_its_own_mount_fetches_only_its_share_of_a_stream(void)
{
	BENCH bench = BENCH_OPEN(.storage = STORAGE_OBJECT_STORE, .memory_bytes = QUARTER / 2);

	bench.decode_ns = NS_PER_MS;
	AUTO_FREE uint32_t *nodes = in_order(&bench);

	for (size_t i = 0; i < FILES / 8; i++)
		nodes[i] = nodes[8 * i];

	struct replay_result result = run_epoch(&bench, nodes, FILES / 8, 1, 1);

	CHECK(result.bytes < DATA_BYTES / 8 * 13 / 10 && result.counters.hits > FILES / 8 * 9 / 10);
}

static void clips_of_frames_are_not_taken_for_one_stream(void)
{
	BENCH bench = BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = QUARTER / 2);
	AUTO_FREE uint32_t *nodes = in_order(&bench);
	uint64_t seed = 1;

	for (size_t i = 0; i < FILES; i++)
		nodes[i] = i % 32 ? nodes[i - 1] + 1
		                  : synthetic_node(bench.index, test_random(&seed) % (FILES - 32));

	struct replay_result result = run_epoch(&bench, nodes, FILES, 4, 64);

	CHECK(result.seeks < FILES / 3 && result.bytes < 3 * DATA_BYTES);
}

static int compare_paths(const void *a, const void *b)
{
	return strcmp(((const struct fake_file *)a)->path, ((const struct fake_file *)b)->path);
}

static void paired_numbered_files_stream_and_part_stays_cached(void)
{
	enum {
		PAIRS = 400
	};
	static char paths[2 * PAIRS][24];
	struct fake_file files[2 * PAIRS];
	uint32_t nodes[2 * PAIRS];
	struct node file;

	for (int i = 0; i < 2 * PAIRS; i++) {
		snprintf(paths[i], sizeof(paths[i]), "%s/%d.pt", i % 2 ? "labels" : "features",
		         i / 2);
		files[i] = (struct fake_file){paths[i], i % 2 ? 50000 : 3000000, NULL};
	}
	qsort(files, ARRAY_SIZE(files), sizeof(files[0]), compare_paths);

	BENCH bench = bench_on(fake_index(files, ARRAY_SIZE(files)),
	                       (struct replay_options){.memory_bytes = 800000000});

	for (int i = 0; i < 2 * PAIRS; i++) {
		CHECK(index_resolve(bench.index, paths[i], &file) == 0);
		nodes[i] = file.number;
	}
	for (int epoch = 0; epoch < 3; epoch++) {
		struct replay_result result = run_epoch(&bench, nodes, ARRAY_SIZE(nodes), 2, 32);

		CHECK(result.seeks < 150);
		CHECK(result.bytes < (epoch ? 620 : 1400) * UINT64_C(1000000));
	}
}

static void an_unknown_order_hits_the_part_that_is_kept(void)
{
	BENCH bench = BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = QUARTER);
	AUTO_FREE uint32_t *nodes = in_order(&bench);

	for (int epoch = 0; epoch < 3; epoch++) {
		scramble(nodes, FILES, epoch);

		struct replay_result result = run_epoch(&bench, nodes, FILES, 2, 32);

		CHECK(result.counters.hits * FILE_BYTES > result.capacity_bytes * 93 / 100);
		CHECK(result.bytes < DATA_BYTES * 102 / 100);
	}
}

static void a_pass_that_repeats_is_swept(void)
{
	BENCH bench = BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = QUARTER);
	AUTO_FREE uint32_t *nodes = in_order(&bench);

	scramble(nodes, FILES, 1);
	run_epoch(&bench, nodes, FILES, 3, 50);

	struct replay_result result = run_epoch(&bench, nodes, FILES, 3, 50);

	CHECK(result.counters.predicted_reads > FILES * 98 / 100 && result.seeks < FILES / 10);
}

static void validation_leaves_the_training_part_of_the_cache(void)
{
	const size_t training = FILES * 2 / 3;
	BENCH bench = BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = QUARTER);
	AUTO_FREE uint32_t *nodes = in_order(&bench);

	for (int epoch = 0; epoch < 2; epoch++) {
		scramble(nodes, training, epoch);

		struct replay_result result = run_epoch(&bench, nodes, training, 2, 32);

		CHECK(result.counters.hits * FILE_BYTES > result.capacity_bytes * 3 / 4);
		CHECK(run_epoch(&bench, nodes + training, FILES - training, 2, 32).seeks < 60);
	}
}

static void a_folder_that_nobody_reads_gives_way_to_the_one_in_use(void)
{
	static const size_t new_files[] = {300, FILES / 8, FILES / 3};

	for (size_t i = 0; i < 2 * ARRAY_SIZE(new_files); i++) {
		BENCH bench = BENCH_OPEN(.storage = i % 2, .memory_bytes = QUARTER);
		AUTO_FREE uint32_t *nodes = in_order(&bench);
		size_t count = new_files[i / 2];
		struct replay_result result;

		for (int epoch = 0; epoch < 6; epoch++) {
			uint32_t *folder = epoch < 2 ? nodes : nodes + FILES - count;
			size_t files = epoch < 2 ? FILES / 2 : count;

			scramble(folder, files, epoch);
			result = run_epoch(&bench, folder, files, 2, 32);
		}
		CHECK(result.counters.hits * FILE_BYTES >
		      MIN(count * FILE_BYTES, result.capacity_bytes) * 9 / 10);
	}
}

static void a_shuffle_whose_tables_would_outgrow_the_budget_is_not_sought(void)
{
	const uint32_t files = 1500000, reads = 3000;
	struct index *index;

	for (uint64_t memory_bytes = 64 * MIB; memory_bytes <= 128 * MIB; memory_bytes *= 2) {
		CHECK(synthetic_index(files, 1000, &index, NULL) == 0);

		BENCH bench =
			bench_on(index, (struct replay_options){.storage = STORAGE_OBJECT_STORE,
		                                                .memory_bytes = memory_bytes,
		                                                .search = true,
		                                                .check_interval = UINT_MAX});
		AUTO_FREE uint32_t *nodes = synthetic_shuffle(index, files, EASY_SEED);

		CHECK((run_epoch(&bench, nodes, reads, 2, 32).counters.predicted_reads >
		       reads / 2) == (memory_bytes > 64 * MIB));
	}
}

static void an_epoch_cut_short_does_not_slow_the_next(void)
{
	BENCH bench =
		BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = QUARTER, .search = true);

	run_shuffle(&bench, EASY_SEED, FILES / 3);

	struct replay_result result = run_shuffle(&bench, 1000, FILES);

	CHECK(result.counters.predicted_reads > FILES * 95 / 100 && result.seeks < FILES / 15);
}

static void epochs_that_are_always_short_fetch_little_more_than_they_read(void)
{
	BENCH bench = BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = 2 * QUARTER,
	                         .search = true);

	run_shuffle(&bench, 100, 300);
	for (uint32_t seed = 200; seed < 500; seed += 100)
		CHECK(run_shuffle(&bench, seed, 300).bytes < DATA_BYTES / 5);
	CHECK(run_shuffle(&bench, 500, FILES).seeks < FILES / 10);
}

static void workers_whose_pids_differ_by_a_power_of_two_are_told_apart(void)
{
	BENCH bench = BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = QUARTER);
	AUTO_FREE uint32_t *nodes = in_order(&bench);
	struct replay_result result;

	scramble(nodes, FILES, 1);
	for (uint32_t pass = 1; pass <= 2; pass++) {
		for (uint32_t i = 0; i < FILES; i++)
			CHECK(replay_file(bench.replay, nodes[i], 100 * pass + i % 2 * 1024, 1) ==
			      0);
		result = measure(&bench);
	}
	CHECK(result.counters.predicted_reads > FILES * 98 / 100);
}

static void two_jobs_share_the_laps(void)
{
	BENCH bench = BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = 2 * QUARTER,
	                         .search = true);
	AUTO_FREE uint32_t *first = synthetic_shuffle(bench.index, FILES, EASY_SEED);
	AUTO_FREE uint32_t *second = synthetic_shuffle(bench.index, FILES, 1000);

	for (size_t i = 0; i < FILES; i++) {
		CHECK(replay_file(bench.replay, first[i], 11, 10) == 0);
		CHECK(replay_file(bench.replay, second[i], 21, 20) == 0);
	}

	struct replay_result result = measure(&bench);

	CHECK(result.counters.predicted_reads > 2 * FILES * 97 / 100 && result.seeks < FILES / 15);
}

/* An epoch under DistributedSampler, in which each rank reads a batch while the others wait. */
static struct replay_result run_ranks_in_turn(uint32_t count, uint64_t file_bytes,
                                              uint32_t batch_size)
{
	const uint32_t ranks = 4, step = ranks * batch_size;
	struct index *index;

	CHECK(synthetic_index(count, file_bytes, &index, NULL) == 0);

	BENCH bench =
		bench_on(index, (struct replay_options){.memory_bytes = count * file_bytes / 2,
	                                                .search = true});
	AUTO_FREE uint32_t *nodes = synthetic_shuffle(index, count, 0);

	for (uint32_t i = 0; i < ROUND_DOWN(count, step); i++) {
		uint32_t rank = i / batch_size % ranks;
		uint32_t position = ROUND_DOWN(i, step) + i % batch_size * ranks + rank;

		CHECK(replay_file(bench.replay, nodes[position], 20 + rank, 10 + rank) == 0);
	}
	return measure(&bench);
}

static void ranks_with_large_samples_are_not_taken_for_paused(void)
{
	CHECK(run_ranks_in_turn(4000, MIB, 32).bytes < 6000 * MIB);
}

static void a_rank_that_starts_first_gives_back_the_share_of_the_others(void)
{
	CHECK(run_ranks_in_turn(60000, 10000, 200).seeks < 3000);
}

/* The replay itself asserts that no reader is left waiting. */
static void any_mix_of_patterns_is_served_within_the_budget(void)
{
	for (uint64_t round = 0; round < 15; round++) {
		bool checks_all = round < 3;
		uint64_t seed = round, bursts = checks_all ? 60 : 300;
		BENCH bench =
			BENCH_OPEN(.storage = round % 3,
		                   .memory_bytes =
		                           (64 + test_random(&seed) % (checks_all ? 1 : 200)) * MIB,
		                   .search = round % 2, .check_interval = checks_all);
		AUTO_FREE uint32_t *shuffled = synthetic_shuffle(bench.index, FILES, round);
		uint32_t places[8] = {0};

		for (uint64_t burst = 0; burst < bursts; burst++) {
			uint32_t reader = test_random(&seed) % ARRAY_SIZE(places);

			if (reader > 0 && test_random(&seed) % 4 == 0)
				places[reader] = test_random(&seed) % FILES;
			for (uint64_t left = test_random(&seed) % 60; left > 0; left--) {
				uint32_t place = places[reader]++ % FILES;
				uint32_t node = reader < 3 ? shuffled[place]
				                           : synthetic_node(bench.index, place);

				CHECK(replay_file(bench.replay, node, 10 + reader,
				                  1 + reader / 3) == 0);
			}
		}
		CHECK(measure(&bench).counters.reads > 16 * bursts);
	}
}

/* As the hook of the process that run_epoch() trains in. */
static void announce(struct bench *bench, uint64_t loader, const uint32_t *nodes, uint32_t spread)
{
	struct {
		struct hint_header header;
		union {
			struct hint_begin begin;
			struct hint_span spans[FILES];
		};
	} message = {{HINT_VERSION, HINT_BEGIN, loader}, .begin = {0, FILES, 1, .spread = spread}};

	CHECK(replay_hint(bench->replay, &message, sizeof(message.header) + sizeof(message.begin),
	                  sizeof(message), 1) > 0);
	message.header = (struct hint_header){HINT_VERSION, HINT_APPEND, loader};
	for (size_t i = 0; i < FILES; i++)
		message.spans[i] = (struct hint_span){nodes[i], HINT_WHOLE_FILE, 0};
	CHECK(replay_hint(bench->replay, &message, sizeof(message), sizeof(message), 1) == 0);
}

static void a_kept_iterator_gives_its_memory_to_the_loader_that_is_read(void)
{
	uint64_t bytes[2];

	for (int is_kept = 0; is_kept < 2; is_kept++) {
		BENCH bench = BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = QUARTER);
		AUTO_FREE uint32_t *nodes = in_order(&bench);

		scramble(nodes, FILES, 1);
		announce(&bench, 1, nodes, 2048);
		run_epoch(&bench, nodes, 2048, 4, 256);
		scramble(nodes, FILES, 2);
		announce(&bench, is_kept ? 2 : 1, nodes, 2048);
		bytes[is_kept] = run_epoch(&bench, nodes, FILES, 4, 256).bytes;
	}
	CHECK(bytes[1] < bytes[0] + bytes[0] / 20);
}

static void a_poor_hint_does_not_displace_an_order_that_can_be_inferred(void)
{
	uint64_t unhinted_ns = 0;

	/* No hint, a wrong one, and ones that know more and more tenths of the samples. */
	for (int tenths = -1; tenths < 8; tenths++) {
		BENCH bench = BENCH_OPEN(.storage = STORAGE_HARD_DISK, .memory_bytes = QUARTER,
		                         .search = true);
		AUTO_FREE uint32_t *nodes = synthetic_shuffle(bench.index, FILES, EASY_SEED);
		uint64_t seed = 1;

		if (tenths == 0)
			scramble(nodes, FILES, 1);
		for (size_t i = 0; tenths > 0 && i < FILES; i++)
			nodes[i] =
				test_random(&seed) % 10 < (unsigned)tenths ? nodes[i] : ROOT_NODE;
		if (tenths >= 0)
			announce(&bench, 1, nodes, 128);

		struct replay_result result = run_shuffle(&bench, EASY_SEED, FILES);

		unhinted_ns = unhinted_ns ?: result.elapsed_ns;
		CHECK(result.counters.predicted_reads > FILES * 95 / 100);
		CHECK(result.elapsed_ns < unhinted_ns + unhinted_ns / 10);
	}
}

TEST_MAIN(CASE(data_that_fit_are_streamed_once),
          CASE(a_kept_iterator_gives_its_memory_to_the_loader_that_is_read),
          CASE(a_poor_hint_does_not_displace_an_order_that_can_be_inferred),
          CASE(the_first_batch_is_served_before_the_stream),
          CASE(every_rank_gets_its_first_batch_before_a_long_stream),
          CASE(storage_is_told_apart_by_files_of_any_size),
          CASE(ranks_with_large_samples_are_not_taken_for_paused),
          CASE(a_rank_that_starts_first_gives_back_the_share_of_the_others),
          CASE(a_job_that_joins_a_stream_gets_its_first_batch_too),
          CASE(a_few_files_do_not_start_a_stream),
          CASE(data_that_barely_fit_leave_room_for_an_object_stores_buffers),
          CASE(browsing_starts_no_stream_however_long_it_goes_on),
          CASE(a_folder_that_nobody_reads_gives_way_to_the_one_in_use),
          CASE(a_shuffle_whose_tables_would_outgrow_the_budget_is_not_sought),
          CASE(a_known_shuffle_takes_about_three_laps_with_a_quarter_in_memory),
          CASE(a_slow_loader_does_not_turn_laps_into_seeks),
          CASE(storage_that_works_in_parallel_fetches_little_but_what_is_read),
          CASE(on_a_network_a_file_is_fetched_at_its_open_while_opens_lead_to_reads),
          CASE(workers_in_path_order_share_one_stream),
          CASE(a_rank_on_its_own_mount_fetches_only_its_share_of_a_stream),
          CASE(clips_of_frames_are_not_taken_for_one_stream),
          CASE(paired_numbered_files_stream_and_part_stays_cached),
          CASE(an_unknown_order_hits_the_part_that_is_kept), CASE(a_pass_that_repeats_is_swept),
          CASE(validation_leaves_the_training_part_of_the_cache),
          CASE(an_epoch_cut_short_does_not_slow_the_next),
          CASE(epochs_that_are_always_short_fetch_little_more_than_they_read),
          CASE(workers_whose_pids_differ_by_a_power_of_two_are_told_apart),
          CASE(two_jobs_share_the_laps), CASE(any_mix_of_patterns_is_served_within_the_budget))
