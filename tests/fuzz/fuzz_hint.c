/*
 * An input is a series of steps, each a byte for its sender, a byte for its length, and then a
 * message. One of three bytes is a file's access instead.
 */
#include "cache/predict/hint.h"
#include "fs/control.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/tree.h"

#define MAX_ORDERS 4

struct session {
	struct predictor *predictor;
	struct order *orders[MAX_ORDERS];
};

static void replace(struct order **place, struct order *order)
{
	if (*place)
		(*place)->free(*place, false);
	*place = order;
}

static void follow(struct order *order)
{
	struct span spans[MAX_SPANS];

	for (uint64_t step = 0; step < 8; step++) {
		int count = order->sample(order, order->start + step, spans);

		CHECK(count <= MAX_SPANS && (count >= 0 || count == -ENOENT || count == -EAGAIN));
		for (int i = 0; i < count; i++)
			CHECK(spans[i].node < index_summary(fuzz_tree())->node_count);
	}
}

static void take_step(struct session *session, uint32_t sender, const uint8_t *data, size_t length)
{
	static uint8_t payload[CONTROL_PAYLOAD_BYTES];
	struct predictor *predictor = session->predictor;
	struct hint_context context = {.sender.process = sender, .cache_bytes = 40 * MIB};
	struct order *order;
	struct node file;

	if (length == 3 && index_file_on_disk(fuzz_tree(), data[0] % 3, &file) == 0) {
		predictor->observe(predictor,
		                   &(struct access){ACCESS_READ, file.number, sender,
		                                    .offset = data[1] * 4096 % file.size,
		                                    .length = (data[2] + 1) * 4096},
		                   NULL);
	} else {
		memcpy(payload, data, length);
		CHECK(hint_receive(predictor, payload, length, sizeof(payload), &context) <=
		      (int)sizeof(payload));
	}
	while ((order = predictor->take_order(predictor)))
		replace(&session->orders[order->identity % MAX_ORDERS], order);
	for (size_t i = 0; i < MAX_ORDERS; i++)
		if (session->orders[i])
			follow(session->orders[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct session session = {.predictor = hint_predictor_new(fuzz_tree())};

	CHECK(session.predictor);
	for (size_t at = 0; at + 2 <= size; at += 2 + data[at + 1])
		take_step(&session, data[at], data + at + 2, MIN(data[at + 1], size - at - 2));
	for (size_t i = 0; i < MAX_ORDERS; i++)
		replace(&session.orders[i], NULL);
	session.predictor->free(session.predictor);
	return 0;
}
