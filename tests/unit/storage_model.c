#include "cache/replay/storage_model.h"
#include "base/clock.h"
#include "tests/unit/check.h"

#define BYTES_PER_MS UINT64_C(180000)

/* Serves a millisecond's worth of bytes from @offset, and gives the time at which that ends. */
static uint64_t serve_ms(struct storage_model *disk, uint64_t offset, uint64_t arrival_ms)
{
	struct model_request request = {
		.offset = offset, .length = BYTES_PER_MS, .arrival_ns = arrival_ms * NS_PER_MS};

	storage_model_submit(disk, &request);
	CHECK(storage_model_start_next(disk) == &request && !storage_model_start_next(disk));
	return request.due_ns / NS_PER_MS;
}

static void a_gap_costs_its_length_or_a_seek(void)
{
	struct storage_model disk;

	storage_model_init(&disk, STORAGE_HARD_DISK);
	CHECK(serve_ms(&disk, 0, 0) == 1);
	CHECK(serve_ms(&disk, BYTES_PER_MS, 0) == 2);
	CHECK(serve_ms(&disk, 9 * BYTES_PER_MS, 0) == 10 && disk.seeks == 0);
	CHECK(serve_ms(&disk, 500 * BYTES_PER_MS, 0) == 19 && disk.seeks == 1);
	CHECK(serve_ms(&disk, 501 * BYTES_PER_MS - 1, 0) == 28 && disk.seeks == 2);
	CHECK(serve_ms(&disk, 502 * BYTES_PER_MS - 1, 100) == 101);
	CHECK(disk.requests == 6 && disk.bytes == 6 * BYTES_PER_MS);
	CHECK(disk.busy_ns == 29 * NS_PER_MS);
}

static void the_arm_goes_one_way_among_what_has_arrived(void)
{
	struct model_request requests[] = {
		{.offset = 4 * GIB},
		{.offset = 9 * GIB},
		{.offset = 1 * GIB},
		{.offset = 7 * GIB},
		{.offset = 6 * GIB, .arrival_ns = 10 * NS_PER_MS},
	};
	const uint64_t expected_gib[] = {7, 9, 1, 4, 6};
	struct storage_model disk;

	storage_model_init(&disk, STORAGE_HARD_DISK);
	CHECK(serve_ms(&disk, 5 * GIB, 0) == 9);
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		storage_model_submit(&disk, &requests[i]);
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
		const struct model_request *request = storage_model_start_next(&disk);

		CHECK(request->offset == expected_gib[i] * GIB);
		CHECK(request->due_ns == (17 + 8 * i) * NS_PER_MS);
	}
}

static void network_requests_do_not_wait_for_each_other(void)
{
	struct storage_model network;

	storage_model_init(&network, STORAGE_NETWORK);
	CHECK(serve_ms(&network, 9 * GIB, 5) == 6);
	CHECK(serve_ms(&network, 0, 5) == 6);
	CHECK(network.seeks == 0 && network.busy_ns == NS_PER_MS);
}

TEST_MAIN(CASE(a_gap_costs_its_length_or_a_seek), CASE(the_arm_goes_one_way_among_what_has_arrived),
          CASE(network_requests_do_not_wait_for_each_other))
