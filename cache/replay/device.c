#include "cache/replay/device.h"

#include <string.h>

#include "base/clock.h"

static const struct {
	uint64_t request_ns;
	double bytes_per_s;
} kinds[] = {
	[DEVICE_HARD_DISK] = {8 * NS_PER_MS, 180e6},
	[DEVICE_NETWORK] = {1 * NS_PER_MS, 1e9},
	[DEVICE_OBJECT_STORE] = {30 * NS_PER_MS, 1e9},
};

static uint64_t transfer_ns(enum device_kind kind, uint64_t bytes)
{
	return (double)bytes / kinds[kind].bytes_per_s * NS_PER_S;
}

uint64_t device_lone_request_ns(enum device_kind kind, uint64_t bytes)
{
	return kinds[kind].request_ns + transfer_ns(kind, bytes);
}

int device_submit(struct device *device, const struct fetch *fetch)
{
	device->requests++;
	device->bytes += fetch->length;
	return array_push(&device->queue, *fetch);
}

/* Brings the nearest fetch ahead of the arm to the front, of those that have arrived by now. */
static void run_elevator(struct device *device, uint64_t now_ns)
{
	struct fetch *queue = device->queue.items;
	size_t best = 0;

	for (size_t i = 1; i < device->queue.count && queue[i].timing.start_ns <= now_ns; i++)
		if (queue[i].offset - device->arm < queue[best].offset - device->arm)
			best = i;

	struct fetch chosen = queue[best];

	memmove(queue + 1, queue, best * sizeof(*queue));
	queue[0] = chosen;
}

static void start_serving(struct device *device)
{
	const struct fetch *fetch = device->queue.items;
	uint64_t request_ns = kinds[device->kind].request_ns;

	if (device->kind == DEVICE_HARD_DISK) {
		device->free_at_ns = MAX(device->free_at_ns, fetch->timing.start_ns);
		run_elevator(device, device->free_at_ns);

		uint64_t passing_ns =
			fetch->offset < device->arm
				? request_ns
				: transfer_ns(device->kind, fetch->offset - device->arm);

		device->seeks += passing_ns >= request_ns;
		device->free_at_ns += MIN(passing_ns, request_ns);
		device->arm = fetch->offset + fetch->length;
	} else {
		device->free_at_ns = MAX(device->free_at_ns, fetch->timing.start_ns + request_ns);
	}
	device->free_at_ns += transfer_ns(device->kind, fetch->length);
	device->is_serving = true;
}

uint64_t device_next_end_ns(struct device *device)
{
	if (!device->queue.count)
		return UINT64_MAX;
	if (!device->is_serving)
		start_serving(device);
	return device->free_at_ns;
}

struct fetch device_take_ended(struct device *device)
{
	struct fetch ended = device->queue.items[0];

	memmove(device->queue.items, device->queue.items + 1,
	        --device->queue.count * sizeof(struct fetch));
	device->is_serving = false;
	return ended;
}
