#include "cache/predict/shuffle/loader.h"

#include <stdlib.h>

/* Workers run prefetch_factor batches ahead: 2 by default, and seldom above 4. */
#define SPREAD_CYCLES 5
#define SPREAD_MARGIN 256

#define MAX_JUMP_SAMPLES 65536
#define FIRST_PATIENCE 64

struct loader_order {
	struct order order;
	struct loader *loader; /* NULL once it has been replaced */
	uint32_t first_epoch;
	uint64_t made;
};

static bool is_distributed(const struct loader *loader)
{
	return loader->lineage.finding.seeding == SEEDED_BY_EPOCH;
}

static uint32_t spread_of(const struct loader *loader)
{
	return SPREAD_CYCLES * loader->cycle + SPREAD_MARGIN;
}

/* Ends the present order, so that another takes its place. */
static void renew_order(struct loader *loader)
{
	if (loader->order)
		loader->order->loader = NULL;
	loader->order = NULL;
	loader->wants_order = true;
}

struct loader *loader_new(struct shuffle_context *context, uint32_t parent, struct dataset dataset)
{
	struct loader *loader = calloc(1, sizeof(*loader));

	if (!loader)
		return NULL;
	list_init(&loader->link);
	loader->context = context;
	loader->identity = ++context->loaders_made;
	loader->parent = parent;
	loader->dataset = dataset_share(dataset);
	loader->seed_step = 1;
	return loader;
}

void loader_free(struct loader *loader)
{
	renew_order(loader);
	loader_drop_permutations(loader);
	for (unsigned i = 0; i < loader->companion_count; i++)
		file_list_put(loader->companions[i]);
	dataset_put(loader->dataset);
	list_remove(&loader->link);
	free(loader);
}

struct permutation *loader_permutation(struct loader *loader, unsigned epochs_ahead)
{
	const struct finding *finding = &loader->lineage.finding;
	struct permutation **permutation = &loader->permutations[epochs_ahead];
	struct list *pool = &loader->context->permutations;
	uint32_t count = loader->dataset.count;

	if (!*permutation)
		*permutation = epochs_ahead ? permutation_of_seed(pool, finding->seed + 1, count)
		                            : permutation_get(pool, &finding->generator, count);
	return *permutation;
}

void loader_drop_permutations(struct loader *loader)
{
	for (size_t i = 0; i < ARRAY_SIZE(loader->permutations); i++) {
		permutation_put(loader->permutations[i]);
		loader->permutations[i] = NULL;
	}
}

void loader_begin(struct loader *loader, const struct lineage *lineage, struct place place)
{
	loader_drop_permutations(loader);
	renew_order(loader);
	loader->lineage = *lineage;
	loader->recognised = loader->context->now;
	loader->ranks = is_distributed(loader) ? place.stride : 1;
	loader->rank = place.position % loader->ranks;
	loader->progress = 0;
	loader->patience = FIRST_PATIENCE;
}

void loader_repeat(struct loader *loader, uint32_t seed_step)
{
	struct finding *finding = &loader->lineage.finding;
	struct permutation *kept = permutation_share(loader->permutations[seed_step]);

	if (!is_distributed(loader) || seed_step != loader->seed_step)
		renew_order(loader);
	loader_drop_permutations(loader);
	loader->permutations[0] = kept;
	if (seed_step > 0)
		mt19937_seed(&finding->generator, ++finding->seed);
	loader->seed_step = seed_step;
	loader->epoch++;
	loader->recognised = loader->context->now;
	loader->progress = 0;
	loader->patience = FIRST_PATIENCE;
}

bool loader_has_place(const struct loader *loader, struct place place)
{
	return !is_distributed(loader) ||
	       (place.stride == loader->ranks && place.position % loader->ranks == loader->rank);
}

bool loader_has_passed(const struct loader *loader, const struct reader *reader, struct place place)
{
	return reader->began > loader->recognised &&
	       place.position + (uint64_t)spread_of(loader) * loader->ranks < loader->progress;
}

/* An order is replaced only if the scheduler may have given up a slow worker's samples. */
static void widen(struct loader *loader, uint32_t cycle)
{
	loader->cycle = MAX(loader->cycle, cycle);
	if (loader->order && cycle > loader->order->order.spread)
		renew_order(loader);
	else if (loader->order)
		loader->order->order.spread = spread_of(loader);
}

/* Where a record's first reads stand in the permutation. */
struct opening {
	uint32_t first;  /* NO_POSITION if it begins with a stray read */
	uint32_t batch;  /* the reads before its first jump */
	uint32_t second; /* where that lands; NO_POSITION if there is none yet */
};

static struct opening find_opening(struct loader *loader, const struct reader *reader,
                                   struct place place)
{
	struct permutation *permutation = loader_permutation(loader, 0);
	struct opening opening = {NO_POSITION, 0, NO_POSITION};
	uint32_t last = NO_ITEM, next = 0;

	for (size_t i = 0; permutation && i < reader->record.count && next <= place.position; i++) {
		uint32_t item = dataset_item(&loader->dataset, reader->record.items[i]), position;

		if (item == NO_ITEM || item == last)
			continue;
		last = item;
		/* A file with two names is taken to be in its place. */
		position = item & ITEM_UNSURE ? next
		                              : permutation_find(permutation, item, next, 1,
		                                                 place.position - next + 1);
		if (opening.batch == 0)
			opening.first = position;
		else if (position != next)
			opening.second = position;
		if (position == NO_POSITION || opening.second != NO_POSITION)
			break;
		opening.batch++;
		next = position + place.stride;
	}
	return opening;
}

/*
 * The workers' distance shows in a jump to a second batch, and before that in where a new process
 * begins. Without it, a worker that starts late would pass for the beginning of another epoch.
 */
static void measure_workers(struct loader *loader, const struct reader *reader, struct place place)
{
	struct opening opening = find_opening(loader, reader, place);
	bool is_new = reader->open_count == reader->recent_count &&
	              loader->lineage.finding.seeding != SEEDED_SPLIT;
	uint32_t cycle = 0;

	if (opening.second != NO_POSITION)
		cycle = (opening.second - opening.first) / loader->ranks;
	else if (opening.first != NO_POSITION && is_new)
		cycle = opening.first / loader->ranks;
	if (cycle <= MAX_JUMP_SAMPLES)
		widen(loader, cycle);
	if (opening.second != NO_POSITION && opening.first == 0 && place.stride == 1)
		loader->batch = opening.batch;
}

/* Whether the order leaves out what @reader is about to read. */
static bool order_lacks(const struct loader *loader, const struct reader *reader,
                        struct place place)
{
	const struct loader_order *order = loader->order;
	bool is_unpredicted = __builtin_popcount(reader->predicted & 0xff) < 2;

	if (order->first_epoch < loader->epoch)
		return is_unpredicted;
	return place.position / loader->ranks + 1 < order->order.start ||
	       (order->made < reader->began && is_unpredicted);
}

static void advance(struct loader *loader, struct reader *reader, uint32_t position, uint32_t node)
{
	reader->next = position + reader->stride;
	reader->landing = NO_POSITION;
	reader->last_node = node;
	reader->misses = 0;
	reader_forget(reader);
	loader->progress = MAX(loader->progress, position);
	loader->last_seen = MAX(loader->last_seen, reader->last_seen);
}

void loader_take_reader(struct loader *loader, struct reader *reader, struct place place)
{
	if (!loader->order || order_lacks(loader, reader, place))
		renew_order(loader);
	else if (loader->order->order.owner != reader->process.key)
		loader->order->order.owner = loader->parent; /* so that it outlives the workers */
	if (loader->progress > 0 && loader->last_seen > reader->began)
		widen(loader, abs((int32_t)(place.position - loader->progress)) / loader->ranks);
	measure_workers(loader, reader, place);
	reader->loader = loader;
	reader->stride = place.stride;
	reader->jump = 0;
	advance(loader, reader, place.position, place.node);
}

void loader_try_companion(struct loader *loader, const struct reader *reader,
                          struct file_list *files)
{
	const struct dataset *dataset = &loader->dataset;
	struct permutation *permutation = loader_permutation(loader, 0);
	uint32_t position = reader->next - reader->stride, file;
	bool is_opened = false;

	if (!permutation || file_list_count(files) != file_list_count(dataset->files) ||
	    loader->companion_count == MAX_COMPANIONS)
		return;
	for (unsigned i = 0; i < loader->companion_count; i++) {
		if (loader->companions[i] == files)
			return;
	}
	/* The latest sample may be half read, so the one before it counts too. */
	for (unsigned back = 0; back < 2 && position < dataset->count; back++) {
		file = dataset_file(dataset, permutation_at(permutation, position));
		is_opened |= reader_has_opened(reader, file_list_node(files, file)) &&
		             file_list_item(dataset->files, file_list_node(files, file)) == NO_ITEM;
		position -= reader->stride;
	}
	if (is_opened)
		loader->companions[loader->companion_count++] = file_list_share(files);
}

static bool is_at(struct loader *loader, uint64_t position, uint32_t node)
{
	struct permutation *permutation = loader_permutation(loader, 0);

	return permutation && position < loader->dataset.count &&
	       dataset_node(&loader->dataset, permutation_at(permutation, position)) == node;
}

/*
 * After each batch a worker jumps over those of the others. A stray open looks the same, so a jump
 * of a new length counts only when the read after it agrees.
 */
static void follow_stray(struct loader *loader, struct reader *reader, uint32_t node)
{
	uint32_t item = dataset_item(&loader->dataset, node);

	if (item == NO_ITEM)
		return;
	if (++reader->misses == TELLING_OPENS / 2 || !loader->permutations[0])
		reader->loader = NULL;
	else
		reader->landing = permutation_find(loader->permutations[0], item & ~ITEM_UNSURE,
		                                   reader->next, reader->stride, MAX_JUMP_SAMPLES);
	reader->last_node = node;
}

void loader_follow(struct loader *loader, struct reader *reader, uint32_t node)
{
	uint64_t after_landing = (uint64_t)reader->landing + reader->stride;

	if (node == reader->last_node) {
		if (reader->misses == 0)
			reader_forget(reader);
		return;
	}
	if (is_at(loader, reader->next, node)) {
		advance(loader, reader, reader->next, node);
	} else if (is_at(loader, (uint64_t)reader->next + reader->jump, node)) {
		advance(loader, reader, reader->next + reader->jump, node);
	} else if (is_at(loader, after_landing, node)) {
		reader->jump = reader->landing - reader->next;
		widen(loader, reader->jump / loader->ranks);
		advance(loader, reader, after_landing, node);
	} else {
		follow_stray(loader, reader, node);
		return;
	}
	/* The scheduler dropped an order that is right after all. */
	if (!loader->order && ++loader->reads_without_order > loader->patience) {
		loader->patience = MIN(4 * loader->patience, WORKER_REACH);
		renew_order(loader);
	}
}

static int fill_spans(const struct loader *loader, uint32_t item, struct span spans[MAX_SPANS])
{
	uint32_t file = dataset_file(&loader->dataset, item);
	int count = 0;

	for (unsigned i = 0; i <= loader->companion_count; i++) {
		uint32_t node =
			file_list_node(i ? loader->companions[i - 1] : loader->dataset.files, file);

		if (node != NO_NODE)
			spans[count++] = (struct span){.node = node, .length = SPAN_WHOLE_FILE};
	}
	return count;
}

static int sample(struct order *base, uint64_t position, struct span spans[MAX_SPANS])
{
	struct loader_order *order = CONTAINER_OF(base, struct loader_order, order);
	struct loader *loader = order->loader;
	struct permutation *permutation;
	uint64_t length, epoch;

	if (!loader)
		return -ENOENT;
	length = DIVIDE_UP(loader->dataset.count, loader->ranks);
	epoch = order->first_epoch + position / length;
	if (epoch < loader->epoch)
		return 0;
	if (epoch > loader->epoch && !is_distributed(loader))
		return -ENOENT;
	if (epoch > loader->epoch + 1)
		return -EAGAIN;
	permutation = loader_permutation(loader, epoch > loader->epoch ? loader->seed_step : 0);
	if (!permutation)
		return -EAGAIN;

	/* DistributedSampler fills the last round of ranks from the head of the shuffle. */
	position = (loader->rank + position % length * loader->ranks) % loader->dataset.count;
	return fill_spans(loader, permutation_at(permutation, position), spans);
}

static void free_order(struct order *base, UNUSED bool was_wrong)
{
	struct loader_order *order = CONTAINER_OF(base, struct loader_order, order);

	if (order->loader)
		order->loader->order = NULL;
	free(order);
}

struct order *loader_make_order(struct loader *loader, uint32_t owner, uint32_t unread)
{
	struct loader_order *order = malloc(sizeof(*order));

	loader->wants_order = false;
	loader->reads_without_order = 0;
	if (!order)
		return NULL;
	*order = (struct loader_order){
		.order =
			{
				.predictor = is_distributed(loader) ? "distributed" : "shuffle",
				.identity = loader->identity,
				.owner = owner,
				.start = unread / loader->ranks,
				.spread = spread_of(loader),
				.sample = sample,
				.free = free_order,
			},
		.loader = loader,
		.first_epoch = loader->epoch,
		.made = loader->context->now,
	};
	loader->order = order;
	return &order->order;
}
