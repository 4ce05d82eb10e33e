#include "cache/stats.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/size.h"
#include "base/text.h"

static const struct {
	const char *name, *reason;
} activities[] = {
	[ACTIVITY_IDLE] = {"idle", "nothing is being read"},
	[ACTIVITY_WARMING] = {"warming", "loading what `stridefs warm` asked for"},
	[ACTIVITY_STREAMING] = {"streaming",
                                "the order is unknown, so a fixed part is loaded and kept"},
	[ACTIVITY_SWEEPING] = {"sweeping",
                               "the order is known, and what is due is read in disk order"},
	[ACTIVITY_PREFETCHING] = {"prefetching",
                                  "the order is known, and is read ahead of the loader"},
	[ACTIVITY_INFERRING] = {"inferring",
                                "searching for the seed of a shuffle; until then each miss waits"},
	[ACTIVITY_SERVING] = {"serving", "the order is unknown, so each miss waits for storage"},
};

static const char *reason_for(const struct cache_stats *stats)
{
	if (stats->activity == ACTIVITY_IDLE && stats->kernel_holds_data && stats->kernel_bytes)
		return "the kernel's page cache answers any reads";
	if (stats->activity == ACTIVITY_STREAMING && stats->data_fit)
		return "the reads look like an epoch, and the data fit";
	if (stats->activity == ACTIVITY_SERVING && stats->data_fit)
		return "the data fit, and are kept as they are read";
	return activities[stats->activity].reason;
}

static double share(uint64_t part, uint64_t whole)
{
	return whole ? (double)part / (double)whole : 0;
}

static double seconds(uint64_t ns)
{
	return share(ns, NS_PER_S);
}

/* For how long the readers could go on at their pace with what has been fetched for them. */
static double lead_seconds(const struct cache_stats *stats)
{
	return stats->read_bytes_per_s > 0 ? (double)stats->ahead_bytes / stats->read_bytes_per_s
	                                   : 0;
}

static void print_storage(FILE *stream, const struct cache_stats *stats)
{
	const struct store_counters *storage = &stats->storage;

	fprintf(stream, "storage  %s in %" PRIu64 " requests through %s",
	        size_format(storage->bytes).text, storage->requests, stats->engine);
	if (storage->retries)
		fprintf(stream, ", %" PRIu64 " retried", storage->retries);
	if (storage->range_cache_bytes || storage->range_cache_failures)
		fprintf(stream, "; %s through the range cache, which failed %" PRIu64 " requests",
		        size_format(storage->range_cache_bytes).text,
		        storage->range_cache_failures);
	if (storage->page_cache_bytes)
		fprintf(stream, "; %s from the page cache",
		        size_format(storage->page_cache_bytes).text);
	if (storage->disk_cache_held_bytes)
		fprintf(stream, "; %s from the disk cache, which holds %s",
		        size_format(storage->disk_cache_bytes).text,
		        size_format(storage->disk_cache_held_bytes).text);
	fputc('\n', stream);
	if (stats->scratch_written_bytes)
		fprintf(stream, "         %s in the scratch file, to which %s have been written\n",
		        size_format(stats->scratch_bytes).text,
		        size_format(stats->scratch_written_bytes).text);
	if (stats->request_ns)
		fprintf(stream, "         %s, %.1f ms a request\n",
		        stats->seek_bound ? "bound by seeks" : "takes many requests at once",
		        share(stats->request_ns, NS_PER_MS));
}

static void print_loader(FILE *stream, const struct loader_stats *loader)
{
	fprintf(stream, "loader   process %" PRIu32 ": %s, at sample %" PRIu64, loader->process,
	        loader->predictor, loader->position);
	fprintf(stream, ", %.1f%% right, %s fetched ahead%s\n",
	        100 - 100 * share(loader->skipped, loader->followed + loader->skipped),
	        size_format(loader->held_bytes).text,
	        loader->ended    ? ", ended"
	        : loader->active ? ""
	                         : ", paused");
}

static const char *layer_name(const struct cache_stats *stats, uint32_t number)
{
	const char *name = stats->layers;

	while (number-- > 0 && *name)
		name += strlen(name) + 1;
	return *name ? name : "...";
}

void stats_print_text(FILE *stream, const struct cache_stats *stats)
{
	const struct read_counters *counters = &stats->counters;

	fprintf(stream, "now      %s: %s\n", activities[stats->activity].name, reason_for(stats));
	fprintf(stream, "reads    %" PRIu64 " (%s), %.1f%% from memory, %.1f%% predicted",
	        counters->reads, size_format(counters->read_bytes).text,
	        100 * share(counters->hits, counters->reads),
	        100 * share(counters->predicted_reads, counters->reads));
	if (counters->failed_reads)
		fprintf(stream, ", %" PRIu64 " failed", counters->failed_reads);
	fprintf(stream,
	        "\nwaiting  %.1f s of %.1f s (%.1f s summed over readers), at most %.2f s for a read\n",
	        seconds(counters->wait_ns), seconds(stats->uptime_ns),
	        seconds(counters->reader_wait_ns), seconds(counters->longest_wait_ns));
	fprintf(stream, "pace     %.0f samples (%s) a second, with %.1f s fetched ahead\n",
	        stats->samples_per_s, size_format((uint64_t)stats->read_bytes_per_s).text,
	        lead_seconds(stats));
	print_storage(stream, stats);
	fprintf(stream, "memory   %s of %s: %s in the daemon, %s in the kernel\n",
	        size_format(stats->daemon_bytes + stats->kernel_bytes).text,
	        size_format(stats->budget_bytes).text, size_format(stats->daemon_bytes).text,
	        size_format(stats->kernel_bytes).text);
	fprintf(stream, "data     %s as stored, %s in the page cache; ",
	        size_format(stats->data_bytes).text, size_format(stats->footprint_bytes).text);
	if (stats->data_fit)
		fputs("all of it fits\n", stream);
	else
		fprintf(stream, "%.0f%% fits\n",
		        100 * share(stats->capacity_bytes, stats->data_bytes));
	for (uint32_t i = 0; i < stats->layer_count; i++) {
		fputs(stats->has_changes && i + 1 == stats->layer_count ? "changes  " : "layer    ",
		      stream);
		text_print(stream, layer_name(stats, i));
		fputc('\n', stream);
	}
	for (uint32_t i = 0; i < stats->loader_count; i++)
		print_loader(stream, &stats->loaders[i]);
	if (stats->packing_gain > 0)
		fprintf(stream,
		        "advice   each file costs a request; from an image of 'stridefs pack' they would load about %.0f times as fast\n",
		        stats->packing_gain);
	if (stats->advice[0]) {
		fputs("advice   ", stream);
		text_print(stream, stats->advice);
		fputc('\n', stream);
	}
}

static void json_count(FILE *stream, const char *name, uint64_t value)
{
	fprintf(stream, "\"%s\": %" PRIu64 ", ", name, value);
}

static void json_real(FILE *stream, const char *name, double value)
{
	fprintf(stream, "\"%s\": %.6f, ", name, value);
}

static void json_flag(FILE *stream, const char *name, bool value)
{
	fprintf(stream, "\"%s\": %s, ", name, value ? "true" : "false");
}

static void json_text(FILE *stream, const char *name, const char *value, const char *after)
{
	fprintf(stream, "\"%s\": ", name);
	text_print_json(stream, value);
	fputs(after, stream);
}

static void json_loader(FILE *stream, const struct loader_stats *loader)
{
	json_count(stream, "process", loader->process);
	json_flag(stream, "active", loader->active);
	json_flag(stream, "ended", loader->ended);
	json_count(stream, "position", loader->position);
	json_count(stream, "followed", loader->followed);
	json_count(stream, "skipped", loader->skipped);
	json_count(stream, "held_bytes", loader->held_bytes);
	json_text(stream, "predictor", loader->predictor, "");
}

void stats_print_json(FILE *stream, const struct cache_stats *stats)
{
	const struct read_counters *counters = &stats->counters;

	fputc('{', stream);
	json_text(stream, "activity", activities[stats->activity].name, ", ");
	json_text(stream, "reason", reason_for(stats), ", ");
	json_text(stream, "advice", stats->advice, ", ");
	json_real(stream, "packing_gain", stats->packing_gain);
	json_real(stream, "uptime_seconds", seconds(stats->uptime_ns));

	json_count(stream, "opens", counters->opens);
	json_count(stream, "reads", counters->reads);
	json_count(stream, "read_bytes", counters->read_bytes);
	json_count(stream, "hits", counters->hits);
	json_real(stream, "hit_rate", share(counters->hits, counters->reads));
	json_count(stream, "predicted_reads", counters->predicted_reads);
	json_count(stream, "failed_reads", counters->failed_reads);
	json_count(stream, "wrong_orders", counters->wrong_orders);
	json_real(stream, "wait_seconds", seconds(counters->wait_ns));
	json_real(stream, "reader_wait_seconds", seconds(counters->reader_wait_ns));
	json_real(stream, "longest_wait_seconds", seconds(counters->longest_wait_ns));
	json_count(stream, "samples", counters->samples);
	json_real(stream, "samples_per_second", stats->samples_per_s);
	json_real(stream, "lead_seconds", lead_seconds(stats));

	json_text(stream, "storage_engine", stats->engine, ", ");
	json_count(stream, "storage_requests", stats->storage.requests);
	json_count(stream, "storage_bytes", stats->storage.bytes);
	json_count(stream, "storage_retries", stats->storage.retries);
	json_flag(stream, "storage_seek_bound", stats->seek_bound);
	json_real(stream, "storage_request_seconds", seconds(stats->request_ns));
	json_count(stream, "storage_bytes_per_second", stats->bytes_per_s);
	json_count(stream, "range_cache_bytes", stats->storage.range_cache_bytes);
	json_count(stream, "range_cache_failures", stats->storage.range_cache_failures);
	json_count(stream, "page_cache_bytes", stats->storage.page_cache_bytes);
	json_count(stream, "disk_cache_bytes", stats->storage.disk_cache_bytes);
	json_count(stream, "disk_cache_held_bytes", stats->storage.disk_cache_held_bytes);
	json_count(stream, "disk_cache_pending_bytes", stats->copy_pending_bytes);
	json_count(stream, "scratch_bytes", stats->scratch_bytes);
	json_count(stream, "scratch_written_bytes", stats->scratch_written_bytes);

	json_count(stream, "budget_bytes", stats->budget_bytes);
	json_count(stream, "memory_bytes", stats->daemon_bytes + stats->kernel_bytes);
	json_count(stream, "daemon_bytes", stats->daemon_bytes);
	json_count(stream, "kernel_bytes", stats->kernel_bytes);
	json_count(stream, "capacity_bytes", stats->capacity_bytes);
	json_count(stream, "held_bytes", stats->held_bytes);
	json_count(stream, "data_bytes", stats->data_bytes);
	json_count(stream, "footprint_bytes", stats->footprint_bytes);
	json_flag(stream, "data_fit", stats->data_fit);
	json_flag(stream, "kernel_holds_data", stats->kernel_holds_data);

	json_flag(stream, "writable", stats->has_changes);
	fputs("\"layers\": [", stream);
	for (uint32_t i = 0; i < stats->layer_count; i++) {
		fputs(i ? ", " : "", stream);
		text_print_json(stream, layer_name(stats, i));
	}
	fputs("], \"loaders\": [", stream);
	for (uint32_t i = 0; i < stats->loader_count; i++) {
		fputs(i ? ", {" : "{", stream);
		json_loader(stream, &stats->loaders[i]);
		fputc('}', stream);
	}
	fputs("]}\n", stream);
}
