/* Trainers that take time for each batch, on simulated storage. All times are simulated. */
#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "cache/budget.h"
#include "cache/replay/synthetic.h"
#include "cache/replay/trainer.h"
#include "tests/unit/check.h"

#define MAX_EPOCHS 3

/* What is left zero is as in the benchmark: JPEGs on a hard disk, and a quarter in memory. */
struct scenario {
	uint32_t files, validation_files;
	uint64_t file_bytes;
	enum storage_kind storage;
	enum storage_setting setting;
	double memory_share, scratch_share;
	uint32_t ranks, workers, batch_size, epochs;
	double pace;
	uint64_t decode_ns;
	bool is_hooked, guesses_wrongly, is_unaided;
};

struct outcome {
	struct trainer_result epochs[MAX_EPOCHS];
	struct replay_result all;
	double data_bytes;
};

static struct scenario with_defaults(struct scenario scenario)
{
	scenario.file_bytes = scenario.file_bytes ? scenario.file_bytes : 117000;
	scenario.memory_share = scenario.memory_share > 0 ? scenario.memory_share : 0.25;
	scenario.ranks = MAX(scenario.ranks, 1);
	scenario.workers = scenario.workers ? scenario.workers : 2;
	scenario.batch_size = scenario.batch_size ? scenario.batch_size : 64;
	scenario.epochs = MAX(scenario.epochs, 1);
	return scenario;
}

static struct trainer *start_trainer(const struct scenario *scenario, struct replay *replay,
                                     struct index *index, uint32_t first_worker, double pace)
{
	double step_s = pace > 0 ? scenario->ranks * scenario->batch_size / pace : 0;

	return trainer_new(replay, index,
	                   &(struct trainer_options){.process = 1,
	                                             .first_worker = first_worker,
	                                             .ranks = scenario->ranks,
	                                             .workers = scenario->workers,
	                                             .batch_size = scenario->batch_size,
	                                             .step_ns = (uint64_t)(step_s * NS_PER_S),
	                                             .decode_ns = scenario->decode_ns,
	                                             .is_hooked = scenario->is_hooked});
}

/* In order, and with no pace of its own. */
static void validate(const struct scenario *scenario, struct replay *replay, struct index *index,
                     uint32_t first_worker)
{
	AUTO(trainer) trainer = start_trainer(scenario, replay, index, first_worker, 0);
	AUTO_FREE uint32_t *nodes = calloc(scenario->validation_files, sizeof(*nodes));

	for (uint32_t i = 0; i < scenario->validation_files; i++)
		nodes[i] = synthetic_node(index, i);
	CHECK(trainer_run_epoch(trainer, nodes, NULL, scenario->validation_files,
	                        &(struct trainer_result){0}) == 0);
}

/* Its shuffles are those of a DistributedSampler. */
static struct outcome simulate(struct scenario given)
{
	struct scenario scenario = with_defaults(given);
	struct outcome outcome = {.data_bytes =
	                                  (double)scenario.files * (double)scenario.file_bytes};
	AUTO(index) index = NULL;

	CHECK(synthetic_index(scenario.files, scenario.file_bytes, &index, NULL) == 0);

	struct replay_options options = {
		.storage = scenario.storage,
		.setting = scenario.setting,
		.memory_bytes = MAX((uint64_t)(scenario.memory_share * outcome.data_bytes),
	                            MIN_BUDGET_BYTES),
		.scratch_bytes = (uint64_t)(scenario.scratch_share * outcome.data_bytes),
		.is_unaided = scenario.is_unaided,
		.search = true,
		.check_interval = 4999,
	};
	AUTO(replay) replay = replay_new(index, &options);
	AUTO(trainer) trainer = start_trainer(&scenario, replay, index, 1000, scenario.pace);
	uint32_t *shuffles[MAX_EPOCHS + 2];

	for (uint32_t seed = 0; seed < ARRAY_SIZE(shuffles); seed++)
		shuffles[seed] = synthetic_shuffle(index, scenario.files, seed);
	for (uint32_t epoch = 0; epoch < scenario.epochs; epoch++) {
		const uint32_t *guess =
			shuffles[scenario.guesses_wrongly ? MAX_EPOCHS + 1 : epoch + 1];

		CHECK(trainer_run_epoch(trainer, shuffles[epoch], guess, scenario.files,
		                        &outcome.epochs[epoch]) == 0);
		if (scenario.validation_files)
			validate(&scenario, replay, index, 100000 + 1000 * epoch);
	}
	for (uint32_t seed = 0; seed < ARRAY_SIZE(shuffles); seed++)
		free(shuffles[seed]);
	outcome.all = replay_settle(replay);
	CHECK(outcome.all.peak_bytes <=
	      outcome.all.capacity_bytes + 6 * MIB +
	              2 * scenario.file_bytes * scenario.ranks * scenario.workers);
	return outcome;
}

static double seconds(uint64_t ns)
{
	return (double)ns / NS_PER_S;
}

static double busy_share(const struct trainer_result *epoch)
{
	return (double)epoch->busy_ns / (double)epoch->elapsed_ns;
}

static struct outcome simulate_and_print(struct scenario scenario)
{
	struct outcome outcome = simulate(scenario);

	for (const struct trainer_result *epoch = outcome.epochs;
	     epoch < outcome.epochs + MAX(scenario.epochs, 1); epoch++)
		printf("%.1f s, %.1f%% busy, longest wait %.1f s; ", seconds(epoch->elapsed_ns),
		       100 * busy_share(epoch), seconds(epoch->longest_wait_ns));
	printf("fetched %.2f of the data\n", (double)outcome.all.bytes / outcome.data_bytes);
	fflush(stdout);
	return outcome;
}

#define SIMULATE(...) simulate_and_print((struct scenario){__VA_ARGS__})

static void a_trainer_that_seeks_can_feed_never_stalls(void)
{
	for (unsigned variant = 0; variant < 8; variant++) {
		struct outcome outcome =
			SIMULATE(.files = 45000, .pace = 95, .is_hooked = variant & 1,
		                 .memory_share = variant & 2 ? 1.5 : 0.25,
		                 .ranks = variant & 4 ? 2 : 1);

		CHECK(outcome.epochs[0].longest_wait_ns < 5 * NS_PER_S / 2);
		CHECK(outcome.epochs[0].elapsed_ns - outcome.epochs[0].busy_ns < 4 * NS_PER_S);
		CHECK(outcome.all.seeks < 45000 / 4);
	}
}

static void the_hook_spares_it_even_a_short_stall(void)
{
	for (unsigned fits = 0; fits < 2; fits++)
		CHECK(SIMULATE(.files = 9000, .pace = 95, .memory_share = fits ? 1.5 : 0.25,
		               .is_hooked = true)
		              .epochs[0]
		              .longest_wait_ns < NS_PER_S);
}

static void laps_go_on_into_the_next_epoch_and_outlast_validation(void)
{
	for (unsigned variant = 0; variant < 4; variant++) {
		struct outcome outcome =
			SIMULATE(.files = 12000, .validation_files = variant & 2 ? 2000 : 0,
		                 .pace = 400, .epochs = 3, .is_hooked = variant & 1);

		CHECK(busy_share(&outcome.epochs[1]) > 0.97 &&
		      busy_share(&outcome.epochs[2]) > 0.97);
	}
}

static void a_trainer_that_takes_no_time_gets_few_seeks(void)
{
	for (uint32_t ranks = 1; ranks <= 4; ranks++)
		for (uint32_t files = 8000; files <= 10000; files += 500)
			CHECK(SIMULATE(.files = files, .ranks = ranks).all.seeks <
			      150 + 150 * ranks);
}

static void a_wrong_guess_costs_only_the_overlap(void)
{
	struct outcome outcome = SIMULATE(.files = 12000, .pace = 400, .epochs = 2,
	                                  .is_hooked = true, .guesses_wrongly = true);

	CHECK(outcome.epochs[1].elapsed_ns < outcome.epochs[0].elapsed_ns);
}

static void a_scratch_file_is_as_good_as_memory(void)
{
	struct outcome in_memory = SIMULATE(.files = 30000, .epochs = 2);
	struct outcome spilled =
		SIMULATE(.files = 30000, .epochs = 2, .memory_share = 0.02, .scratch_share = 0.25);

	CHECK(spilled.all.elapsed_ns < in_memory.all.elapsed_ns / 100 * 105);
	/* It has begun on a third epoch. */
	CHECK((double)spilled.all.scratch_written_bytes < 2.25 * spilled.data_bytes);
}

static void a_scratch_file_too_large_to_keep_track_of_is_used_in_part(void)
{
	struct scenario scenario = {
		.files = 300000, .file_bytes = 9000, .memory_share = 0.01, .is_hooked = true};
	struct outcome without = simulate_and_print(scenario);

	scenario.scratch_share = 0.8;
	CHECK(simulate_and_print(scenario).all.elapsed_ns < without.all.elapsed_ns / 4);
}

static void no_rank_waits_a_minute_for_a_long_lap(void)
{
	for (unsigned variant = 0; variant < 4; variant++) {
		struct outcome outcome =
			SIMULATE(.files = 40000, .file_bytes = 500000, .ranks = 8,
		                 .is_hooked = variant & 1, .memory_share = variant & 2 ? 1.5 : 0.5);

		CHECK(outcome.epochs[0].longest_wait_ns < 60 * NS_PER_S);
	}
}

static void storage_that_works_in_parallel_is_found_out_with_one_reader(void)
{
	struct outcome probed =
		SIMULATE(.files = 8000, .workers = 1, .storage = STORAGE_FAR_NETWORK);
	struct outcome told = SIMULATE(.files = 8000, .workers = 1, .storage = STORAGE_FAR_NETWORK,
	                               .setting = STORAGE_IS_DISK);

	CHECK(!probed.all.seek_bound && (double)probed.all.bytes < 1.15 * probed.data_bytes);
	CHECK(told.all.seek_bound && (double)told.all.bytes > 2 * told.data_bytes);
	CHECK(SIMULATE(.files = 8000, .workers = 1).all.seek_bound);
	CHECK(!SIMULATE(.files = 8000, .workers = 1, .setting = STORAGE_IS_PARALLEL)
	               .all.seek_bound);
}

/* Evenly spread on a logarithmic scale. */
static double random_between(uint64_t *seed, double low, double high)
{
	return low * pow(high / low, (double)(test_random(seed) % 1000) / 1000);
}

static struct scenario random_scenario(uint64_t seed)
{
	static const double seconds_per_request[] = {0.008, 0.001, 0.03, 0.005};
	struct scenario scenario = {.epochs = 2};

	scenario.storage = test_random(&seed) % 2 ? STORAGE_HARD_DISK : test_random(&seed) % 4;
	scenario.files = (uint32_t)random_between(&seed, 4000, 30000);
	scenario.file_bytes = (uint64_t)random_between(&seed, 4000, 600000);
	scenario.memory_share = random_between(&seed, 0.02, 2);
	scenario.scratch_share = test_random(&seed) % 4 ? 0 : random_between(&seed, 0.02, 0.5);
	scenario.ranks = 1 << test_random(&seed) % 3;
	scenario.workers = 1 << test_random(&seed) % 4;
	scenario.batch_size = 8 << test_random(&seed) % 5;
	scenario.decode_ns = (uint64_t)random_between(&seed, 1e5, 2e7);
	scenario.is_hooked = test_random(&seed) % 2;
	scenario.pace = random_between(&seed, 0.25, 4) / seconds_per_request[scenario.storage];
	return scenario;
}

static void no_job_is_much_slower_than_with_each_read_served_on_demand(void)
{
	const char *rounds = getenv("PACING_ROUNDS");

	for (uint64_t seed = 1; seed <= (rounds ? strtoull(rounds, NULL, 10) : 30); seed++) {
		struct scenario scenario = random_scenario(seed);
		double ours_s = seconds(simulate(scenario).all.elapsed_ns);

		scenario.is_unaided = true;

		struct scenario plain = scenario;

		plain.is_hooked = false;

		double unaided_s = seconds(simulate(plain).all.elapsed_ns);

		printf("%.3f seed %" PRIu64
		       ": %.1f s against %.1f s. Storage %d, %u files of %" PRIu64
		       ", memory %.2f, scratch %.2f, %u ranks of %u workers, batches of %u, decoding "
		       "%.1f ms, pace %.0f, hook %d\n",
		       ours_s / unaided_s, seed, ours_s, unaided_s, scenario.storage,
		       scenario.files, scenario.file_bytes, scenario.memory_share,
		       scenario.scratch_share, scenario.ranks, scenario.workers,
		       scenario.batch_size, 1000 * seconds(scenario.decode_ns), scenario.pace,
		       scenario.is_hooked);
		fflush(stdout);
		CHECK(ours_s < 1.04 * unaided_s);
	}
}

TEST_MAIN(CASE(a_trainer_that_seeks_can_feed_never_stalls),
          CASE(the_hook_spares_it_even_a_short_stall),
          CASE(laps_go_on_into_the_next_epoch_and_outlast_validation),
          CASE(a_trainer_that_takes_no_time_gets_few_seeks),
          CASE(a_wrong_guess_costs_only_the_overlap), CASE(a_scratch_file_is_as_good_as_memory),
          CASE(a_scratch_file_too_large_to_keep_track_of_is_used_in_part),
          CASE(no_rank_waits_a_minute_for_a_long_lap),
          CASE(storage_that_works_in_parallel_is_found_out_with_one_reader),
          CASE(no_job_is_much_slower_than_with_each_read_served_on_demand))
