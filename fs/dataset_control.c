/* The daemon's end of the control channel. */
#include <string.h>

#include "fs/dataset.h"
#include "fs/process.h"
#include "image/read_buffer.h"

static_assert(sizeof(struct cache_stats) <= CONTROL_PAYLOAD_BYTES, "it travels in one message");

static int reply(struct control_message *message, const void *data, size_t length)
{
	memcpy(message->payload, data, length);
	message->length = length;
	return 0;
}

static void describe_dataset(struct dataset *dataset, struct cache_stats *stats)
{
	const struct image *image = dataset->image;
	char *end = stats->layers;

	stats->has_changes = dataset->changes;
	stats->layer_count = MAX(image->layers.count, 1) - 1;
	for (size_t i = 1; i < image->layers.count; i++) {
		const char *name = store_name(image->layers.items[i]->store);

		if (end + strlen(name) + 2 > stats->layers + sizeof(stats->layers))
			break;
		end = stpcpy(end, name) + 1;
	}

	AUTO_LOCK(&dataset->report_lock);
	memcpy(stats->failure, dataset->failure, sizeof(stats->failure));
	stats->refused_writes = dataset->refused_count;
	memcpy(stats->refused_path, dataset->refused_path, sizeof(stats->refused_path));
}

static int reply_stats(struct dataset *dataset, struct control_message *message,
                       const struct control_origin *origin)
{
	struct cache_stats stats;

	cache_describe(dataset->cache, &stats);
	stats.kernel_bytes += origin->kernel_bytes;
	describe_dataset(dataset, &stats);
	/* They can name a folder that the sender may not list. */
	if (origin->sender.folder_mode != 0) {
		memset(stats.advice, 0, sizeof(stats.advice));
		memset(stats.failure, 0, sizeof(stats.failure));
		memset(stats.refused_path, 0, sizeof(stats.refused_path));
	}
	if (message->command == CONTROL_COUNTERS)
		return reply(message, &stats, sizeof(stats));

	FILE *stream = fmemopen(message->payload, sizeof(message->payload), "w");

	if (!stream)
		return -errno;
	(message->command == CONTROL_STATS_JSON ? stats_print_json : stats_print_text)(stream,
	                                                                               &stats);
	message->length = ftell(stream);
	return fclose(stream) == 0 ? 0 : -EMSGSIZE;
}

static int start_warming(struct dataset *dataset, struct control_message *message, uint32_t node,
                         uint32_t process)
{
	struct node scope;
	/* What is new since the mount is served directly, and so has nothing to load. */
	int status = node < index_summary(dataset->image->index)->node_count
	                     ? index_node(dataset->image->index, node, &scope)
	                     : -ENODATA;

	message->length = 0;
	return status < 0 ? status : cache_warm(dataset->cache, &scope, process);
}

static int receive_hint(struct dataset *dataset, struct control_message *message,
                        struct hint_sender sender)
{
	int length = cache_hint(dataset->cache, message->payload, message->length,
	                        sizeof(message->payload), sender);

	message->length = MAX(length, 0);
	return MIN(length, 0);
}

static int describe_mount(const struct dataset *dataset, struct control_message *message)
{
	struct mount_description description;

	memset(&description, 0, sizeof(description));
	description.fingerprint = source_fingerprint(dataset->image);
	description.allow_other = dataset->options->allow_other;
	description.is_temporary = dataset->options->is_temporary;
	description.removes_folder = dataset->options->removes_folder;
	description.lists_as_source = dataset->lists_as_source;
	return reply(message, &description, sizeof(description));
}

static int probe_image(const struct dataset *dataset)
{
	AUTO_READ_BUFFER struct read_buffer buffer = {0};

	if (index_summary(dataset->image->index)->is_loose)
		return 0;
	return read_buffer_fill(&buffer, dataset->image->store, 0, SQUASHFS_SUPERBLOCK_BYTES,
	                        STORE_FRESH);
}

static int renew_dry_run(struct dataset *dataset, struct control_message *message, uint64_t handle,
                         uint32_t process)
{
	struct dry_run run = {.handle = handle, .process = process};

	if (!dataset->options->allows_dry_runs)
		return -EPERM;
	if (message->length != 0 && message->length != sizeof(run.exempt))
		return -EINVAL;
	memcpy(run.exempt, message->payload, message->length);

	/* A mount that sees no opens, or not this sender's, has nothing to refuse. */
	int64_t refused = message->length && handle && process
	                          ? dry_runs_renew(&dataset->dry_runs, &run)
	                          : ROOT_NODE;

	return refused < 0 ? (int)refused : reply(message, &(uint32_t){refused}, sizeof(uint32_t));
}

int dataset_control(struct dataset *dataset, struct control_message *message,
                    const struct control_origin *origin)
{
	struct hint_sender sender = origin->sender;

	if (message->length > sizeof(message->payload))
		return -EINVAL;

	switch (message->command) {
	case CONTROL_IDENTIFY:
		return reply(message, &(uint32_t){getpid()}, sizeof(uint32_t));
	case CONTROL_STATS_TEXT:
	case CONTROL_STATS_JSON:
	case CONTROL_COUNTERS:
		return reply_stats(dataset, message, origin);
	case CONTROL_WARM:
		return start_warming(dataset, message, origin->node, sender.process);
	case CONTROL_WARM_STATUS: {
		struct warm_progress progress = cache_warm_progress(dataset->cache);

		return reply(message, &progress, sizeof(progress));
	}
	case CONTROL_HINT:
		return receive_hint(dataset, message, sender);
	case CONTROL_DESCRIBE:
		return describe_mount(dataset, message);
	case CONTROL_PROBE:
		return probe_image(dataset);
	case CONTROL_DRY_RUN:
		return renew_dry_run(dataset, message, origin->handle, sender.process);
	case CONTROL_SKIP_PARENT:
		process_skip_parent(sender.process);
		return 0;
	default:
		return -EOPNOTSUPP;
	}
}
