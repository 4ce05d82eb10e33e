#include "cache/predict/hint.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/list.h"
#include "cache/predict/hint_watch.h"

/* Past this many loaders, the one that was heard from longest ago loses its order. */
#define MAX_LOADERS 256
/* Orders that have been retired count until the scheduler lets go of them. */
#define MAX_ORDERS 1024
#define MIN_RING_SPANS 4096
#define MAX_SPREAD (1 << 24)

/* Holds the last @capacity positions that have arrived, so an epoch of any length fits. */
struct hinted_order {
	struct order order;
	struct hints *hints;
	struct list link;
	struct hint_span *ring; /* NULL once retired */
	uint64_t capacity;
	uint64_t first;
	uint64_t arrived;
	uint64_t end;
	uint64_t filled; /* spans that have arrived and name some bytes */
	uint32_t width;
	uint16_t passes; /* above 1 only if the ring holds all of the order */
	bool taken;
};

struct hints {
	struct predictor predictor;
	struct index *index;
	struct list orders; /* the last heard from comes last */
	size_t order_count;
	size_t ring_count;
	uint64_t ring_bytes;
	struct hint_watch watch;
	struct hint_status totals;
	char explanations[HINT_KEPT_EXPLANATIONS][HINT_EXPLANATION_BYTES];
};

/* The reply overwrites the body. */
struct request {
	struct hint_context *context;
	uint64_t loader;
	const uint8_t *body;
	size_t length;
	uint8_t *reply;
	size_t capacity;
};

static int order_sample(struct order *order, uint64_t position, struct span spans[MAX_SPANS])
{
	const struct hinted_order *hinted = CONTAINER_OF(order, struct hinted_order, order);
	int count = 0;

	/* Only claims hold the planner back, and it would spin through passes that make few. */
	if (hinted->passes > 1 && position / hinted->capacity < hinted->passes &&
	    2 * hinted->filled >= hinted->capacity)
		position %= hinted->capacity;
	if (!hinted->ring || position >= hinted->end)
		return -ENOENT;
	if (position >= hinted->arrived)
		return -EAGAIN;
	if (position < hinted->first || hinted->arrived - position > hinted->capacity)
		return 0;

	const struct hint_span *row = hinted->ring + position % hinted->capacity * hinted->width;

	for (const struct hint_span *span = row; span < row + hinted->width; span++) {
		uint64_t length = span->length == HINT_WHOLE_FILE ? SPAN_WHOLE_FILE : span->length;

		if (span->node != ROOT_NODE)
			spans[count++] = (struct span){span->node, span->offset, length};
	}
	return count;
}

static void order_drop_ring(struct hinted_order *hinted)
{
	if (!hinted->ring)
		return;
	hinted->hints->ring_bytes -= hinted->capacity * hinted->width * sizeof(struct hint_span);
	hinted->hints->ring_count--;
	free(TAKE(hinted->ring));
}

static void order_free(struct order *order, UNUSED bool was_wrong)
{
	struct hinted_order *hinted = CONTAINER_OF(order, struct hinted_order, order);

	order_drop_ring(hinted);
	list_remove(&hinted->link);
	hinted->hints->order_count--;
	free(hinted);
}

static void order_retire(struct hinted_order *hinted)
{
	if (hinted && hinted->taken)
		order_drop_ring(hinted);
	else if (hinted)
		order_free(&hinted->order, false);
}

/* The live order of *@loader, or without one the stalest. */
static struct hinted_order *order_find(struct hints *hints, const uint64_t *loader)
{
	LIST_FOR_EACH(link, &hints->orders) {
		struct hinted_order *hinted = CONTAINER_OF(link, struct hinted_order, link);

		if (hinted->ring && (!loader || hinted->order.identity == *loader))
			return hinted;
	}
	return NULL;
}

static int reply_with(const struct request *request, const void *data, size_t length)
{
	if (length > request->capacity)
		return -EMSGSIZE;
	memcpy(request->reply, data, length);
	return (int)length;
}

static bool read_body(const struct request *request, void *body, size_t length)
{
	if (request->length == length)
		memcpy(body, request->body, length);
	return request->length == length;
}

/* Up to three quarters of the cache, of which half has been read on average, in round steps. */
static uint64_t default_window_bytes(uint64_t cache_bytes)
{
	uint64_t most_bytes = cache_bytes / 4 * 3, bytes = MIB;

	while (bytes * 2 <= most_bytes)
		bytes *= 2;
	return bytes * 3 / 2 <= most_bytes ? bytes * 3 / 2 : bytes;
}

static int receive_status(struct hints *hints, const struct request *request)
{
	struct hint_status status = hints->totals;

	status.window_bytes = default_window_bytes(request->context->usual_cache_bytes);
	status.data_fit = request->context->data_fit;
	status.is_inferred = request->context->is_inferred;
	return reply_with(request, &status, sizeof(status));
}

static struct hint_place place_of(struct index *index, const char *path, uint16_t folder_mode)
{
	struct block block = {0};
	struct node file;

	if (index_resolve_as(index, path, folder_mode, &file) < 0 || !S_ISREG(file.mode) ||
	    (file.size > 0 && index_block(index, &file, 0, &block) < 0))
		return (struct hint_place){0};
	return (struct hint_place){file.inode, block.offset, file.size};
}

static int receive_resolve(struct hints *hints, const struct request *request)
{
	size_t length = 0;

	if (request->length == 0 || request->body[request->length - 1] != '\0')
		return -EINVAL;

	AUTO_FREE char *paths = malloc(request->length);

	if (!paths)
		return -ENOMEM;
	memcpy(paths, request->body, request->length);
	for (const char *path = paths; path < paths + request->length; path += strlen(path) + 1) {
		struct hint_place place =
			place_of(hints->index, path, request->context->sender.folder_mode);

		if (length + sizeof(place) > request->capacity)
			return -EMSGSIZE;
		memcpy(request->reply + length, &place, sizeof(place));
		length += sizeof(place);
	}
	return (int)length;
}

static int receive_name(struct hints *hints, const struct request *request)
{
	char path[PATH_MAX];
	uint32_t node;

	if (!read_body(request, &node, sizeof(node)) ||
	    node >= index_summary(hints->index)->node_count)
		return -EINVAL;

	uint16_t folder_mode = request->context->sender.folder_mode;
	int status = index_path(hints->index, node, path);

	if (status == 0 && folder_mode)
		status = index_resolve_as(hints->index, path, folder_mode, &(struct node){0});
	return status < 0 ? status : reply_with(request, path, strlen(path));
}

/* All rings together get an eighth of the cache, and each a quarter of what is left of that. */
static uint64_t ring_capacity(const struct hints *hints, const struct hint_begin *begin,
                              uint64_t cache_bytes)
{
	uint64_t left_bytes = cache_bytes / 8 - MIN(hints->ring_bytes, cache_bytes / 8);
	uint64_t spans = MAX(left_bytes / 4 / sizeof(struct hint_span), MIN_RING_SPANS);

	return MIN(spans / begin->width, begin->end - begin->start);
}

static int receive_begin(struct hints *hints, const struct request *request)
{
	struct hint_begin begin;

	if (!read_body(request, &begin, sizeof(begin)) || begin.start > begin.end ||
	    begin.end > UINT32_MAX || begin.width == 0 || begin.width > MAX_SPANS ||
	    begin.owner > HINT_OWNER_NOBODY)
		return -EINVAL;
	order_retire(order_find(hints, &request->loader));
	if (hints->ring_count == MAX_LOADERS && begin.start < begin.end)
		order_retire(order_find(hints, NULL));
	if (hints->order_count == MAX_ORDERS)
		return -EBUSY;

	const struct hint_sender *sender = &request->context->sender;
	const uint32_t owners[] = {[HINT_OWNER_SENDER] = sender->process,
	                           [HINT_OWNER_PARENT] = sender->parent,
	                           [HINT_OWNER_NOBODY] = 0};
	uint64_t capacity = ring_capacity(hints, &begin, request->context->cache_bytes);
	size_t ring_bytes = capacity * begin.width * sizeof(struct hint_span);
	AUTO_FREE struct hint_span *ring = capacity ? malloc(ring_bytes) : NULL;
	struct hinted_order *hinted = ring || !capacity ? malloc(sizeof(*hinted)) : NULL;

	if (!hinted)
		return -ENOMEM;
	*hinted = (struct hinted_order){
		.order.predictor = "hint",
		.order.identity = request->loader,
		.order.owner = owners[begin.owner],
		.order.start = begin.start,
		.order.spread = MIN(begin.spread, MAX_SPREAD),
		.order.sequential = begin.follows_disk,
		.order.is_certain = true,
		.order.sample = order_sample,
		.order.free = order_free,
		.hints = hints,
		.ring = TAKE(ring),
		.capacity = capacity,
		.first = begin.start,
		.arrived = begin.start,
		.end = begin.end,
		.width = begin.width,
	};
	list_append(&hints->orders, &hinted->link);
	hints->order_count++;
	hints->ring_count += capacity > 0;
	hints->ring_bytes += ring_bytes;
	return reply_with(request, &capacity, sizeof(capacity));
}

static bool is_in_a_file(struct index *index, const struct hint_span *span)
{
	struct node file;

	return span->node < index_summary(index)->node_count &&
	       index_node(index, span->node, &file) == 0 && S_ISREG(file.mode) &&
	       span->length > 0 && span->offset < file.size &&
	       (span->offset == 0 || span->length != HINT_WHOLE_FILE);
}

static int receive_append(struct hints *hints, const struct request *request)
{
	struct hinted_order *hinted = order_find(hints, &request->loader);

	if (!hinted)
		return -ENOENT;

	size_t row_bytes = hinted->width * sizeof(struct hint_span);
	size_t count = request->length / row_bytes;

	if (request->length % row_bytes != 0 || count > hinted->end - hinted->arrived)
		return -EINVAL;
	for (size_t i = 0; i < count; i++, hinted->arrived++) {
		struct hint_span *row =
			hinted->ring + hinted->arrived % hinted->capacity * hinted->width;

		memcpy(row, request->body + i * row_bytes, row_bytes);
		for (struct hint_span *span = row; span < row + hinted->width; span++)
			if (is_in_a_file(hints->index, span))
				hinted->filled++;
			else
				span->node = ROOT_NODE;
	}
	hints->totals.announced_samples += count;
	list_remove(&hinted->link);
	list_append(&hints->orders, &hinted->link);
	return 0;
}

static int receive_continue(struct hints *hints, const struct request *request)
{
	struct hinted_order *hinted = order_find(hints, &request->loader);

	if (hinted)
		hinted->end = UINT64_MAX;
	return hinted ? 0 : -ENOENT;
}

static int receive_repeat(struct hints *hints, const struct request *request)
{
	struct hinted_order *hinted = order_find(hints, &request->loader);

	if (!hinted)
		return -ENOENT;
	if (hinted->arrived > 0 || hinted->end != hinted->capacity)
		return -EINVAL;
	return read_body(request, &hinted->passes, sizeof(hinted->passes)) ? 0 : -EINVAL;
}

static int receive_explain(struct hints *hints, const struct request *request)
{
	snprintf(hints->explanations[hints->totals.explanations++ % HINT_KEPT_EXPLANATIONS],
	         HINT_EXPLANATION_BYTES, "%.*s", (int)request->length, (const char *)request->body);
	return 0;
}

/* It can name paths, so only the mount's owner gets it. */
static int receive_explanation(struct hints *hints, const struct request *request)
{
	uint64_t number;

	if (!read_body(request, &number, sizeof(number)))
		return -EINVAL;
	if (number >= hints->totals.explanations || request->context->sender.folder_mode ||
	    hints->totals.explanations - number > HINT_KEPT_EXPLANATIONS)
		return -ENOENT;
	return reply_with(request, hints->explanations[number % HINT_KEPT_EXPLANATIONS],
	                  HINT_EXPLANATION_BYTES);
}

static int receive_steps(struct hints *hints, const struct request *request)
{
	struct hint_context *context = request->context;

	context->has_steps = read_body(request, &context->steps, sizeof(context->steps));
	if (!context->has_steps)
		return -EINVAL;
	hints->totals.busy_ns += context->steps.busy_ns;
	hints->totals.waited_ns += context->steps.waited_ns;
	return 0;
}

static int receive_mark(struct hints *hints, const struct request *request)
{
	struct hint_mark mark;

	if (!read_body(request, &mark, sizeof(mark)))
		return -EINVAL;

	int finished =
		hint_watch_mark(&hints->watch, request->loader, request->context->sender.process,
	                        mark.index, request->context->cache_bytes / 64);

	if (finished <= 0)
		return finished;
	hints->totals.watched_samples++;
	hints->totals.row_samples += hint_watch_last_was_row(&hints->watch);
	if (mark.read_calls >= HINT_SCATTERED_CALLS) {
		hints->totals.scattered_samples++;
		hints->totals.scattered_calls += MIN(mark.read_calls, UINT32_MAX);
	}
	return 0;
}

static int receive_collect(struct hints *hints, const struct request *request)
{
	return (int)hint_watch_collect(&hints->watch, request->loader, request->reply,
	                               request->capacity);
}

int hint_receive(struct predictor *predictor, void *payload, size_t length, size_t capacity,
                 struct hint_context *context)
{
	static int (*const receivers[])(struct hints *, const struct request *) = {
		[HINT_STATUS] = receive_status,   [HINT_RESOLVE] = receive_resolve,
		[HINT_NAME] = receive_name,       [HINT_BEGIN] = receive_begin,
		[HINT_APPEND] = receive_append,   [HINT_MARK] = receive_mark,
		[HINT_COLLECT] = receive_collect, [HINT_CONTINUE] = receive_continue,
		[HINT_STEPS] = receive_steps,     [HINT_REPEAT] = receive_repeat,
		[HINT_EXPLAIN] = receive_explain, [HINT_EXPLANATION] = receive_explanation,
	};
	struct hint_header header;

	if (length < sizeof(header))
		return -EINVAL;
	memcpy(&header, payload, sizeof(header));
	if (header.version != HINT_VERSION)
		return -EPROTO;
	if (header.kind >= ARRAY_SIZE(receivers) || !receivers[header.kind])
		return -EINVAL;

	const struct request request = {
		.context = context,
		.loader = header.loader,
		.body = (uint8_t *)payload + sizeof(header),
		.length = length - sizeof(header),
		.reply = payload,
		.capacity = capacity,
	};

	return receivers[header.kind](CONTAINER_OF(predictor, struct hints, predictor), &request);
}

static void hints_observe(struct predictor *predictor, const struct access *access,
                          UNUSED struct list *offers)
{
	hint_watch_observe(&CONTAINER_OF(predictor, struct hints, predictor)->watch, access);
}

/* An order is offered with its first positions. An empty one serves to replace the last. */
static struct order *hints_take_order(struct predictor *predictor)
{
	struct hints *hints = CONTAINER_OF(predictor, struct hints, predictor);

	LIST_FOR_EACH(link, &hints->orders) {
		struct hinted_order *hinted = CONTAINER_OF(link, struct hinted_order, link);

		if (!hinted->taken && (hinted->arrived > hinted->first || !hinted->ring)) {
			hinted->taken = true;
			return &hinted->order;
		}
	}
	return NULL;
}

static uint64_t hints_memory_bytes(struct predictor *predictor)
{
	const struct hints *hints = CONTAINER_OF(predictor, struct hints, predictor);

	return hints->ring_bytes + hints->order_count * sizeof(struct hinted_order) +
	       hint_watch_memory_bytes(&hints->watch);
}

static void hints_free(struct predictor *predictor)
{
	struct hints *hints = CONTAINER_OF(predictor, struct hints, predictor);

	LIST_FOR_EACH(link, &hints->orders)
		order_free(&CONTAINER_OF(link, struct hinted_order, link)->order, false);
	hint_watch_release(&hints->watch);
	free(hints);
}

struct predictor *hint_predictor_new(struct index *index)
{
	struct hints *hints = malloc(sizeof(*hints));

	if (!hints)
		return NULL;
	*hints = (struct hints){
		.predictor.observe = hints_observe,
		.predictor.take_order = hints_take_order,
		.predictor.free = hints_free,
		.predictor.memory_bytes = hints_memory_bytes,
		.index = index,
		.watch.index = index,
	};
	list_init(&hints->orders);
	return &hints->predictor;
}
