/*
 * infer IMAGE STEPS < TRACE: shows a trace of opens to the shuffle predictor, and follows its
 * orders.
 *
 * A line of the trace is "PROCESS PARENT PATH". "." prints the counts since the last one as JSON.
 * Each unpredicted open leaves time for some steps of search, but after "hold N" the next N do not.
 * STEPS limits the search between two counts, so that a test which fails does so quickly.
 */

#include "base/array.h"
#include "base/text.h"
#include "cache/predict/shuffle.h"
#include "image/image.h"
#include "tests/unit/check.h"

#define STEPS_PER_OPEN 8

struct followed {
	struct order *order;
	uint64_t cursor, next;
	uint64_t (*due)[2]; /* by node: its last two positions plus one, or 0 */
};

struct counts {
	uint64_t opens, blind, steps, orders, peak_bytes;
};

static struct index *tree;
static struct predictor *predictor;
static struct search *search;
static ARRAY(struct followed) orders;
static struct counts counts;
static unsigned long held_opens, most_steps;
static const char *predictor_name = "";

static void drop(struct followed *followed)
{
	followed->order->free(followed->order, false);
	free(followed->due);
	*followed = orders.items[--orders.count];
}

static void take_orders(void)
{
	for (struct order *order; (order = predictor->take_order(predictor));) {
		struct followed followed = {
			order, order->start, order->start,
			calloc(index_summary(tree)->node_count, sizeof(uint64_t[2]))};

		for (size_t i = 0; i < orders.count; i++) {
			if (orders.items[i].order->identity == order->identity)
				drop(&orders.items[i]);
		}
		CHECK(followed.due && array_push(&orders, followed) == 0);
		predictor_name = order->predictor;
		counts.orders++;
	}
}

static bool is_due(struct followed *followed, uint32_t node)
{
	struct order *order = followed->order;
	struct span spans[MAX_SPANS];
	uint64_t *due;

	for (; followed->next <= followed->cursor + order->spread; followed->next++) {
		int count = order->sample(order, followed->next, spans);

		if (count < 0)
			break;
		while (count-- > 0) {
			due = followed->due[spans[count].node];
			due[0] = due[1];
			due[1] = followed->next + 1;
		}
	}
	for (due = followed->due[node]; due < followed->due[node] + 2; due++) {
		if (*due > 0 && *due + order->spread > followed->cursor) {
			followed->cursor = MAX(followed->cursor, *due - 1);
			return true;
		}
	}
	return false;
}

static bool is_predicted(const struct access *access)
{
	for (size_t i = 0; i < orders.count; i++) {
		uint32_t owner = orders.items[i].order->owner;

		if ((owner == access->process || owner == access->parent) &&
		    is_due(&orders.items[i], access->node))
			return true;
	}
	return false;
}

static void wait_for_disk(void)
{
	if (held_opens > 0) {
		held_opens--;
		return;
	}
	for (int step = 0; step < STEPS_PER_OPEN && counts.steps < most_steps; step++) {
		search = search ? search : predictor->take_search(predictor);
		if (!search)
			return;
		counts.steps++;
		if (search->step(search))
			continue;
		search->release(search);
		search = NULL;
		take_orders();
	}
}

static void open_file(const char *line)
{
	struct access access = {.kind = ACCESS_OPEN};
	struct node node;
	char *end;

	access.process = strtoul(line, &end, 10);
	access.parent = strtoul(end, &end, 10);
	CHECK(index_resolve(tree, end + 1, &node) == 0);
	access.node = node.inode;
	access.predicted = is_predicted(&access);
	access.missed = !access.predicted;
	predictor->observe(predictor, &access, NULL);
	take_orders();
	if (access.missed)
		wait_for_disk();
	counts.opens++;
	counts.blind += access.missed;
	if (counts.opens % 64 == 0)
		counts.peak_bytes = MAX(counts.peak_bytes, predictor->memory_bytes(predictor));
}

static void report(void)
{
	const char *explanation = predictor->explain(predictor);

	printf("{\"opens\": %" PRIu64 ", \"blind\": %" PRIu64 ", \"steps\": %" PRIu64
	       ", \"orders\": %" PRIu64 ", \"peak_bytes\": %" PRIu64
	       ", \"live_orders\": %zu, \"predictor\": \"%s\", \"explanation\": ",
	       counts.opens, counts.blind, counts.steps, counts.orders, counts.peak_bytes,
	       orders.count, predictor_name);
	text_print_json(stdout, explanation ? explanation : "");
	puts("}");
	counts = (struct counts){0};
}

int main(int argc, char **argv)
{
	AUTO(image) image = NULL;
	struct error error;
	char line[PATH_MAX];

	CHECK(argc == 3 && image_open(argv[1], &(struct store_options){0}, &image, &error) == 0);
	tree = image->index;
	most_steps = strtoul(argv[2], NULL, 10);
	predictor = shuffle_predictor_new(tree, GIB);
	CHECK(predictor);
	while (fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = '\0';
		if (line[0] == '.')
			report();
		else if (line[0] == 'h')
			held_opens = strtoul(line + strlen("hold"), NULL, 10);
		else
			open_file(line);
	}
	if (search)
		search->release(search);
	while (orders.count > 0)
		drop(orders.items);
	free(orders.items);
	predictor->free(predictor);
	return 0;
}
