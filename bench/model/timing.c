#include "bench/model/timing.h"

#include "base/clock.h"

#define DISK_BYTES_PER_US 180
#define DISK_SEEK_NS (8 * NS_PER_MS)
#define NETWORK_LATENCY_NS NS_PER_MS

void timing_init(struct timing *timing, enum timing_kind kind)
{
	*timing = (struct timing){.kind = kind};
	list_init(&timing->waiting);
}

void timing_submit(struct timing *timing, struct timing_request *request)
{
	list_append(&timing->waiting, &request->link);
}

static uint64_t passing_ns(uint64_t bytes)
{
	return bytes * 1000 / DISK_BYTES_PER_US;
}

static struct timing_request *request_at(struct list *link)
{
	return CONTAINER_OF(link, struct timing_request, link);
}

/* The nearest request ahead of the arm, or else the lowest: the unsigned distance wraps round. */
static struct timing_request *elevator_choose(struct timing *timing, uint64_t start_ns)
{
	struct timing_request *best = request_at(timing->waiting.next);

	LIST_FOR_EACH(link, &timing->waiting) {
		struct timing_request *request = request_at(link);

		if (request->arrival_ns > start_ns)
			break;
		if (request->offset - timing->arm_offset < best->offset - timing->arm_offset)
			best = request;
	}
	return best;
}

static uint64_t arm_serve(struct timing *timing, const struct timing_request *request)
{
	uint64_t reach_ns = DISK_SEEK_NS;

	if (request->offset >= timing->arm_offset)
		reach_ns = MIN(reach_ns, passing_ns(request->offset - timing->arm_offset));
	timing->seeks += reach_ns == DISK_SEEK_NS;
	timing->arm_offset = request->offset + request->length;
	return reach_ns + passing_ns(request->length);
}

struct timing_request *timing_start_next(struct timing *timing)
{
	if (list_is_empty(&timing->waiting))
		return NULL;

	struct timing_request *request = request_at(timing->waiting.next);
	uint64_t start_ns = MAX(timing->free_at_ns, request->arrival_ns);

	if (timing->kind == TIMING_HARD_DISK) {
		request = elevator_choose(timing, start_ns);
		request->due_ns = start_ns + arm_serve(timing, request);
	} else {
		request->due_ns = request->arrival_ns +
		                  (timing->kind == TIMING_NETWORK ? NETWORK_LATENCY_NS : 0);
	}
	list_remove(&request->link);
	timing->requests++;
	timing->bytes += request->length;
	timing->busy_ns += request->due_ns - start_ns;
	timing->free_at_ns = request->due_ns;
	return request;
}
