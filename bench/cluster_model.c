/*
 * Simulates many mounts that read shuffled files of one image from S3, as fast as their real rate
 * limits let them. Usage: cluster-model NODES FILES FILE_BYTES EPOCHS [CACHE_BYTES_PER_SECOND]
 *
 * The origin accepts 5,500 requests a second, and refuses the rest at random. A range cache holds
 * the whole image, and is bound by its link alone. Replies take no time. Prints one line of JSON.
 */
#include <math.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "store/http/rate_limit.h"

#define ORIGIN_REQUESTS_PER_S 5500
#define SLICE_BYTES (4 * MIB)
#define TICKS_PER_S 1000
#define LOAD_TICKS 50
/* The nodes start at random within this time. */
#define START_NS (5 * NS_PER_S)

struct node {
	struct rate_limit limit;
	uint64_t start_ns, files;
};

struct cluster {
	uint64_t now_ns, image_files, file_bytes, files;
	double recent_requests;    /* to the origin, fading over LOAD_TICKS */
	double allowed_link_bytes; /* what is left of this tick's */
	uint64_t origin_requests, refusals, origin_bytes;
	bool *has_slice; /* NULL without a cache */
};

static bool ask_origin(struct cluster *cluster, uint64_t bytes)
{
	double requests_per_s = ++cluster->recent_requests * TICKS_PER_S / LOAD_TICKS;
	bool is_accepted = drand48() * requests_per_s < ORIGIN_REQUESTS_PER_S;

	cluster->origin_requests++;
	cluster->refusals += !is_accepted;
	cluster->origin_bytes += is_accepted * bytes;
	return is_accepted;
}

static bool ask_cache(struct cluster *cluster)
{
	uint64_t start = lrand48() % cluster->image_files * cluster->file_bytes;

	for (uint64_t i = start / SLICE_BYTES; i * SLICE_BYTES < start + cluster->file_bytes; i++) {
		if (cluster->has_slice[i])
			continue;
		if (!ask_origin(cluster, SLICE_BYTES))
			return false;
		cluster->has_slice[i] = true;
		cluster->allowed_link_bytes -= SLICE_BYTES;
	}
	cluster->allowed_link_bytes -= (double)cluster->file_bytes;
	return true;
}

static void read_file(struct cluster *cluster, struct node *node)
{
	bool is_read = cluster->has_slice && ask_cache(cluster);

	if (!is_read) {
		rate_limit_count_start(&node->limit, cluster->now_ns);
		is_read = ask_origin(cluster, cluster->file_bytes);
		rate_limit_count_reply(&node->limit, cluster->now_ns, !is_read, 0);
	}
	node->files += is_read;
	cluster->files += is_read;
}

/* The nodes that may send take turns at random. */
static void tick(struct cluster *cluster, struct node *nodes, size_t count, struct node **ready)
{
	size_t ready_count = 0;

	for (struct node *node = nodes; node < nodes + count; node++)
		if (MAX(node->start_ns, node->limit.next_start_ns) <= cluster->now_ns)
			ready[ready_count++] = node;
	while (ready_count > 0 && cluster->allowed_link_bytes >= 0) {
		struct node **chosen = &ready[lrand48() % ready_count];

		read_file(cluster, *chosen);
		if ((*chosen)->limit.next_start_ns > cluster->now_ns)
			*chosen = ready[--ready_count];
	}
}

static void report(const struct cluster *cluster, const struct node *nodes, size_t count)
{
	double slowest = INFINITY;

	for (size_t i = 0; i < count; i++)
		slowest = fmin(slowest, (double)nodes[i].files);
	printf("{\"files\": %.0f, \"seconds\": %f, \"origin_bytes\": %.0f, \"refused_share\": %f, "
	       "\"slowest_share\": %f}\n",
	       (double)cluster->files, (double)cluster->now_ns / NS_PER_S,
	       (double)cluster->origin_bytes,
	       (double)cluster->refusals / (double)cluster->origin_requests,
	       slowest * (double)count / (double)cluster->files);
}

int main(int argc, char **argv)
{
	uint64_t numbers[5] = {0};

	for (int i = 1; i < MIN(argc, 6); i++)
		numbers[i - 1] = strtoull(argv[i], NULL, 10);
	if (!numbers[0] || !numbers[1] || !numbers[2] || !numbers[3]) {
		fputs("usage: cluster-model NODES FILES FILE_BYTES EPOCHS [CACHE_BYTES_PER_SECOND]\n",
		      stderr);
		return 2;
	}

	size_t count = numbers[0];
	double link_bytes = (double)numbers[4] / TICKS_PER_S;
	AUTO_FREE struct node *nodes = calloc(count, sizeof(*nodes));
	AUTO_FREE struct node **ready = calloc(count, sizeof(struct node *));
	AUTO_FREE bool *slices = calloc(numbers[1] * numbers[2] / SLICE_BYTES + 1, sizeof(bool));
	struct cluster cluster = {.image_files = numbers[1],
	                          .file_bytes = numbers[2],
	                          .has_slice = numbers[4] ? slices : NULL};

	if (!nodes || !ready || !slices)
		return 1;
	for (size_t i = 0; i < count; i++)
		nodes[i].start_ns = (uint64_t)(drand48() * START_NS);
	for (; cluster.files < numbers[3] * numbers[1]; cluster.now_ns += NS_PER_S / TICKS_PER_S) {
		cluster.recent_requests -= cluster.recent_requests / LOAD_TICKS;
		cluster.allowed_link_bytes = fmin(cluster.allowed_link_bytes, 0) + link_bytes;
		tick(&cluster, nodes, count, ready);
	}
	report(&cluster, nodes, count);
	return 0;
}
