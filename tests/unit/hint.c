#include "cache/predict/hint.h"

#include "cache/predict/hint_protocol.h"
#include "fs/control.h"
#include "tests/unit/fake_index.h"

#define CACHE_BYTES (40 * MIB)

static const struct fake_file files[] = {
	{"a/one", 1000, NULL},
	{"a/two", 2000, NULL},
	{"link", 0, "a/two"},
	{"rows", 100 * MIB, NULL},
};

static struct index *tree;
static struct predictor *predictor;
static uint8_t payload[CONTROL_PAYLOAD_BYTES];
static uint32_t sender = 100;

static void start(void)
{
	tree = fake_index(files, ARRAY_SIZE(files));
	predictor = hint_predictor_new(tree);
	CHECK(predictor);
}

static void finish(void)
{
	predictor->free(predictor);
	index_close(tree);
}

static uint32_t node_of(const char *path)
{
	struct node node;

	CHECK(index_resolve(tree, path, &node) == 0);
	return node.number;
}

static int tell(enum hint_kind kind, uint64_t loader, const void *body, size_t length)
{
	struct hint_header header = {HINT_VERSION, kind, loader};
	struct hint_context context = {.sender.process = sender, .cache_bytes = CACHE_BYTES};

	memcpy(payload, &header, sizeof(header));
	memcpy(payload + sizeof(header), body, length);
	return hint_receive(predictor, payload, sizeof(header) + length, sizeof(payload), &context);
}

static uint64_t begin(uint64_t loader, uint64_t first, uint64_t end)
{
	struct hint_begin body = {.start = first, .end = end, .width = 1};
	uint64_t capacity;

	CHECK(tell(HINT_BEGIN, loader, &body, sizeof(body)) == sizeof(capacity));
	memcpy(&capacity, payload, sizeof(capacity));
	return capacity;
}

static void paths_resolve_to_files_and_back(void)
{
	static const char paths[] = "a/two\0link\0a\0\0missing\0a/../../etc/passwd";
	struct hint_place places[6];

	start();
	CHECK(tell(HINT_RESOLVE, 0, paths, sizeof(paths)) == sizeof(places));
	memcpy(places, payload, sizeof(places));
	CHECK(places[0].node == node_of("a/two") && places[0].size == 2000);
	CHECK(places[0].image_offset == SQUASHFS_SUPERBLOCK_BYTES + 1000);
	CHECK(places[1].node == places[0].node);
	for (size_t i = 2; i < ARRAY_SIZE(places); i++)
		CHECK(places[i].node == ROOT_NODE);

	uint32_t node = places[0].node;

	CHECK(tell(HINT_NAME, 0, &node, sizeof(node)) == 5 && memcmp(payload, "a/two", 5) == 0);
	finish();
}

static void a_list_is_repeated_unless_it_is_mostly_empty(void)
{
	for (int is_empty = 0; is_empty < 2; is_empty++) {
		start();

		const struct hint_span list[] = {
			{node_of("a/one"), HINT_WHOLE_FILE, 0},
			{is_empty ? ROOT_NODE : node_of("a/two"), HINT_WHOLE_FILE, 0},
			{0}};
		struct span spans[MAX_SPANS];

		CHECK(begin(1, 0, 3) == 3);
		CHECK(tell(HINT_REPEAT, 1, &(uint16_t){2}, sizeof(uint16_t)) == 0);
		CHECK(tell(HINT_APPEND, 1, list, sizeof(list)) == 0);
		CHECK(tell(HINT_REPEAT, 1, &(uint16_t){3}, sizeof(uint16_t)) == -EINVAL);

		struct order *order = predictor->take_order(predictor);

		CHECK(order->sample(order, 3, spans) == (is_empty ? -ENOENT : 1));
		CHECK(is_empty || spans[0].node == list[0].node);
		CHECK(order->sample(order, 6, spans) == -ENOENT);
		finish();
	}
}

static void twenty_million_samples_pass_through_a_small_window(void)
{
	const uint64_t samples = 20000000;
	struct hint_span batch[1000];
	struct span spans[MAX_SPANS];
	struct order *order = NULL;

	start();

	uint64_t capacity = begin(1, 0, samples);
	uint32_t rows = node_of("rows");

	CHECK(!predictor->take_order(predictor));
	for (uint64_t sent = 0; sent < samples;) {
		for (size_t i = 0; i < ARRAY_SIZE(batch); i++, sent++)
			batch[i] = (struct hint_span){i == 0 ? rows : ROOT_NODE, 4, sent};
		CHECK(tell(HINT_APPEND, 1, batch, sizeof(batch)) == 0);
		order = order ? order : predictor->take_order(predictor);

		uint64_t oldest = sent > capacity ? ROUND_UP(sent - capacity, 1000) : 0;

		CHECK(order->sample(order, oldest, spans) == 1 && spans[0].offset == oldest);
		CHECK(oldest == 0 || order->sample(order, oldest - 1000, spans) == 0);
		CHECK(order->sample(order, sent, spans) == (sent < samples ? -EAGAIN : -ENOENT));
	}
	CHECK(predictor->memory_bytes(predictor) < CACHE_BYTES / 16);
	CHECK(tell(HINT_APPEND, 1, batch, sizeof(batch[0])) == -EINVAL);
	order->free(order, true);
	CHECK(tell(HINT_APPEND, 1, batch, 0) == -ENOENT);
	finish();
}

static void an_empty_order_withdraws_the_last(void)
{
	struct span spans[MAX_SPANS];

	start();
	begin(7, 5, 10);

	struct hint_span whole = {node_of("a/one"), HINT_WHOLE_FILE, 0};

	CHECK(tell(HINT_APPEND, 7, &whole, sizeof(whole)) == 0);

	struct order *first = predictor->take_order(predictor);

	CHECK(first->identity == 7 && first->start == 5 && first->owner == sender);
	CHECK(first->sample(first, 5, spans) == 1 && spans[0].length == SPAN_WHOLE_FILE);
	begin(7, 0, 0);

	struct order *second = predictor->take_order(predictor);

	CHECK(second->identity == 7 && second->sample(second, 0, spans) == -ENOENT);
	CHECK(first->sample(first, 5, spans) == -ENOENT);
	first->free(first, false);
	second->free(second, false);
	CHECK(predictor->memory_bytes(predictor) == 0);
	finish();
}

static void mark(uint64_t index)
{
	struct hint_mark body = {.index = index};

	CHECK(tell(HINT_MARK, 3, &body, sizeof(body)) == 0);
}

static void show_read(uint32_t process, const char *path, uint64_t offset, uint32_t length)
{
	struct access access = {length ? ACCESS_READ : ACCESS_OPEN, node_of(path), process,
	                        .offset = offset, .length = length};

	predictor->observe(predictor, &access, NULL);
}

static void reads_are_put_down_to_the_marked_sample(void)
{
	struct hint_sample seen[2];
	struct hint_status status;

	start();
	mark(41);
	show_read(sender, "a/one", 0, 0);
	show_read(sender + 1, "a/two", 0, 4096);
	show_read(sender, "rows", 0, 0);
	show_read(sender, "rows", 8 * MIB, 4096);
	show_read(sender, "rows", 8 * MIB + 4096, 8192);
	show_read(sender, "rows", 90 * MIB, 4096);
	mark(42);
	mark(HINT_NO_SAMPLE);
	show_read(sender, "a/two", 0, 4096);

	const struct hint_span expected[MAX_SPANS] = {
		{node_of("a/one"), HINT_WHOLE_FILE, 0},
		{node_of("rows"), 12288, 8 * MIB},
		{node_of("rows"), 4096, 90 * MIB},
	};

	CHECK(tell(HINT_STATUS, 0, "", 0) == sizeof(status));
	memcpy(&status, payload, sizeof(status));
	CHECK(status.watched_samples == 2 && status.row_samples == 1);
	CHECK(tell(HINT_COLLECT, 4, "", 0) == 0);
	CHECK(tell(HINT_COLLECT, 3, "", 0) == sizeof(seen));
	memcpy(seen, payload, sizeof(seen));
	CHECK(seen[0].index == 41 && memcmp(seen[0].spans, expected, sizeof(expected)) == 0);
	CHECK(seen[1].index == 42 && seen[1].spans[0].node == ROOT_NODE);
	CHECK(tell(HINT_COLLECT, 3, "", 0) == 0);
	finish();
}

/* Mostly small numbers, so that many messages get past the first checks. */
static uint32_t plausible_word(uint64_t *seed)
{
	uint64_t value = test_random(seed);

	return value % 2 ? 0 : value % 16 ? (value >> 8) % 8 : value >> 32;
}

static size_t check_spans(struct order *order)
{
	struct span spans[MAX_SPANS];
	struct node file;
	int count = order->sample(order, order->start, spans);

	for (int i = 0; i < count; i++) {
		CHECK(index_node(tree, spans[i].node, &file) == 0 && S_ISREG(file.mode));
		CHECK(spans[i].offset < file.size);
	}
	return MAX(count, 0);
}

static void an_endless_stream_of_nonsense_is_harmless(void)
{
	static struct order *held[2000];
	uint64_t seed = 1;
	size_t spans = 0;

	start();
	for (int step = 0; step < 400000; step++) {
		uint32_t body[32];
		size_t length = test_random(&seed) % 9 * (step % 8 ? 8 : 3);
		struct order **slot = &held[test_random(&seed) % ARRAY_SIZE(held)], *order;

		for (size_t i = 0; i < ARRAY_SIZE(body); i++)
			body[i] = plausible_word(&seed);
		sender = test_random(&seed) % 3000;
		CHECK(tell(test_random(&seed) % (HINT_STEPS + 2), test_random(&seed) % 100, body,
		           length) <= CONTROL_PAYLOAD_BYTES);
		show_read(sender, "rows", test_random(&seed) % (100 * MIB), 4096);
		while ((order = predictor->take_order(predictor))) {
			spans += check_spans(order);
			if (*slot)
				(*slot)->free(*slot, true);
			*slot = order;
		}
		CHECK(predictor->memory_bytes(predictor) < CACHE_BYTES / 4);
	}
	CHECK(spans > 0);
	CHECK(hint_receive(predictor, payload, 3, sizeof(payload), &(struct hint_context){0}) < 0);
	for (size_t i = 0; i < ARRAY_SIZE(held); i++)
		if (held[i])
			held[i]->free(held[i], false);
	finish();
}

TEST_MAIN(CASE(a_list_is_repeated_unless_it_is_mostly_empty), CASE(paths_resolve_to_files_and_back),
          CASE(twenty_million_samples_pass_through_a_small_window),
          CASE(an_empty_order_withdraws_the_last), CASE(reads_are_put_down_to_the_marked_sample),
          CASE(an_endless_stream_of_nonsense_is_harmless))
