#include <string.h>

#include "base/log.h"
#include "base/progress.h"
#include "base/size.h"
#include "cache/stats.h"
#include "cli/command.h"
#include "fs/control.h"

#define POLL_US 20000

static int follow_warming(const char *path, struct warm_progress *warm, struct error *error)
{
	AUTO(progress) progress = progress_start();
	uint64_t shown_bytes = 0, total_bytes = 0;

	for (;; usleep(POLL_US)) {
		struct control_message message = {.command = CONTROL_WARM_STATUS};
		int status = control_call_at(path, &message, error);

		if (status == -ENOENT || status == -ENOTTY || status == -ENOTCONN)
			return error_say(error, status, "%s was unmounted before it was loaded",
			                 path);
		if (status < 0)
			return status;
		memcpy(warm, message.payload, sizeof(*warm));
		if (warm->finished)
			return 0;
		if (!total_bytes)
			progress_phase(progress, "warming", 0, total_bytes = warm->total_bytes);

		/* A disk cache goes on filling after the memory is full. */
		uint64_t done_bytes =
			warm->disk_cache_pending_bytes
				? total_bytes - MIN(warm->disk_cache_pending_bytes, total_bytes)
				: warm->done_bytes;

		progress_add(progress, 0, done_bytes - MIN(shown_bytes, done_bytes));
		shown_bytes = MAX(shown_bytes, done_bytes);
	}
}

static int warm_path(const struct arguments *arguments, struct error *error)
{
	const char *path = arguments->operands[0];
	struct warm_progress warm = {0};
	int status;

	while ((status = control_call_at(path, &(struct control_message){.command = CONTROL_WARM},
	                                 error)) == -EBUSY)
		usleep(POLL_US);
	if (status == 0)
		status = follow_warming(path, &warm, error);
	if (status < 0)
		return status;
	if (warm.status == -ENOSPC)
		log_notice("memory holds about %s of the %s in %s",
		           size_format(warm.done_bytes).text, size_format(warm.total_bytes).text,
		           path);
	else if (warm.status < 0)
		return error_set(error, warm.status, "cannot load all of %s", path);
	if (warm.disk_cache_status == -ENOSPC)
		log_notice(
			"the disk cache has no room for all of %s: see cache_size, and the free space in cache_dir",
			path);
	else if (warm.disk_cache_status < 0)
		return error_set(error, warm.disk_cache_status,
		                 "cannot load all of %s into the disk cache", path);
	return 0;
}

const struct command warm_command = {
	.name = "warm",
	.summary = "load a mount, or part of it, ahead of time",
	.help = "Usage: stridefs warm PATH\n"
		"Stream a mount, or a folder or file in it, into memory and into the disk cache,\n"
		"as far as they have room. Returns when that is done; interrupt it to stop.\n"
		"\nExample:\n"
		"  stridefs warm /mnt/imagenet/val\n",
	.operands = {1, 1, "one path"},
	.run = warm_path,
};
