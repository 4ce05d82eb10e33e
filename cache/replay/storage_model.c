#include "cache/replay/storage_model.h"

#include "base/clock.h"

static const struct {
	uint64_t latency_ns;
	uint64_t bytes_per_us;
} kinds[] = {
	[STORAGE_HARD_DISK] = {8 * NS_PER_MS, 180},
	[STORAGE_NETWORK] = {NS_PER_MS, UINT64_MAX},
	[STORAGE_OBJECT_STORE] = {30 * NS_PER_MS, 1000},
	[STORAGE_FAR_NETWORK] = {5 * NS_PER_MS, 1000},
	[STORAGE_SSD] = {NS_PER_MS / 10, 1000},
	[STORAGE_INSTANT] = {0, UINT64_MAX},
};

void storage_model_init(struct storage_model *model, enum storage_kind kind)
{
	*model = (struct storage_model){.kind = kind};
	list_init(&model->waiting);
}

void storage_model_submit(struct storage_model *model, struct model_request *request)
{
	list_append(&model->waiting, &request->link);
}

static uint64_t transfer_ns(const struct storage_model *model, uint64_t bytes)
{
	return bytes * 1000 / kinds[model->kind].bytes_per_us;
}

uint64_t storage_model_lone_ns(const struct storage_model *model, uint64_t bytes)
{
	return kinds[model->kind].latency_ns + transfer_ns(model, bytes);
}

static struct model_request *request_at(struct list *link)
{
	return CONTAINER_OF(link, struct model_request, link);
}

/* The nearest request ahead of the arm, or else the lowest: the unsigned distance wraps round. */
static struct model_request *elevator_choose(struct storage_model *model, uint64_t start_ns)
{
	struct model_request *best = request_at(model->waiting.next);

	LIST_FOR_EACH(link, &model->waiting) {
		struct model_request *request = request_at(link);

		if (request->arrival_ns > start_ns)
			break;
		if (request->offset - model->arm_offset < best->offset - model->arm_offset)
			best = request;
	}
	return best;
}

static uint64_t move_arm(struct storage_model *model, const struct model_request *request)
{
	uint64_t seek_ns = kinds[model->kind].latency_ns, reach_ns = seek_ns;

	if (request->offset >= model->arm_offset)
		reach_ns = MIN(seek_ns, transfer_ns(model, request->offset - model->arm_offset));
	model->seeks += reach_ns == seek_ns;
	model->arm_offset = request->offset + request->length;
	return reach_ns;
}

struct model_request *storage_model_start_next(struct storage_model *model)
{
	if (list_is_empty(&model->waiting))
		return NULL;

	struct model_request *request = request_at(model->waiting.next);
	uint64_t start_ns = MAX(model->free_at_ns, request->arrival_ns);

	if (model->kind == STORAGE_HARD_DISK) {
		request = elevator_choose(model, start_ns);
		request->due_ns = start_ns + move_arm(model, request);
	} else {
		request->due_ns =
			MAX(start_ns, request->arrival_ns + kinds[model->kind].latency_ns);
	}
	request->due_ns += transfer_ns(model, request->length);
	list_remove(&request->link);
	model->requests++;
	model->bytes += request->length;
	model->busy_ns += request->due_ns - start_ns;
	model->free_at_ns = request->due_ns;
	return request;
}
