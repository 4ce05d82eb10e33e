#include "fs/dry_run.h"

#include "base/cleanup.h"
#include "image/index.h"

static struct dry_run *find_by_handle(struct dry_runs *runs, uint64_t handle)
{
	for (unsigned i = 0; i < runs->count; i++)
		if (runs->items[i].handle == handle)
			return &runs->items[i];
	return NULL;
}

/* Those of @process, or with 0 those of any. */
static void forget_closed(struct dry_runs *runs, uint32_t process)
{
	for (unsigned i = runs->count; runs->is_open && i-- > 0;)
		if ((!process || runs->items[i].process == process) &&
		    !runs->is_open(&runs->items[i]))
			runs->items[i] = runs->items[--runs->count];
}

int64_t dry_runs_renew(struct dry_runs *runs, const struct dry_run *run)
{
	AUTO_LOCK(&runs->lock);
	struct dry_run *slot = find_by_handle(runs, run->handle);
	uint32_t refused = slot ? slot->first_refused : ROOT_NODE;

	if (!slot)
		forget_closed(runs, 0);
	if (!slot && runs->count == ARRAY_SIZE(runs->items))
		return -EBUSY;
	*(slot ? slot : &runs->items[runs->count++]) = *run;
	return refused;
}

void dry_runs_end(struct dry_runs *runs, uint64_t handle)
{
	AUTO_LOCK(&runs->lock);
	struct dry_run *slot = find_by_handle(runs, handle);

	if (slot)
		*slot = runs->items[--runs->count];
}

static bool is_exempt(const struct dry_run *run, uint32_t node)
{
	for (size_t i = 0; i < ARRAY_SIZE(run->exempt); i++)
		if (run->exempt[i] == node)
			return true;
	return false;
}

bool dry_runs_intercept(struct dry_runs *runs, uint32_t process, uint32_t node)
{
	if (!runs->count)
		return false;

	AUTO_LOCK(&runs->lock);
	forget_closed(runs, process);
	for (struct dry_run *run = runs->items; run < runs->items + runs->count; run++) {
		if (run->process == process && !is_exempt(run, node)) {
			run->first_refused = run->first_refused ?: node;
			return true;
		}
	}
	return false;
}
