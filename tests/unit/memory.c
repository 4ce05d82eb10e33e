#include "base/memory.h"

#include <sys/stat.h>

#include "tests/unit/check.h"

static void save(const char *path, const char *text)
{
	char folder[256];

	for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
		snprintf(folder, sizeof(folder), "%.*s", (int)(slash - path), path);
		mkdir(folder, 0700);
	}

	FILE *file = fopen(path, "w");

	CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void check_measures(uint64_t limit_bytes, uint64_t available_bytes)
{
	save("proc/meminfo", "MemTotal:  1000 kB\nMemFree:  10 kB\nMemAvailable:  800 kB\n");

	struct memory_state state = memory_measure_below(".");

	CHECK(state.limit_bytes == limit_bytes && state.available_bytes == available_bytes);
}

static void without_cgroups_the_machine_is_the_limit(void)
{
	check_measures(1000 * KIB, 800 * KIB);
}

static void version_2_takes_the_tightest_ancestor(void)
{
	save("proc/self/mountinfo", "30 1 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n");
	save("proc/self/cgroup", "0::/job/step/task\n");
	save("cg/job/step/task/memory.max", "max\n");
	check_measures(1000 * KIB, 800 * KIB);

	save("cg/job/step/memory.high", "5000\n");
	save("cg/job/step/memory.current", "4000\n");
	save("cg/job/step/memory.stat", "anon 500\nfile 3400\nshmem 400\ninactive_file 2000\n"
	                                "active_file 1000\nslab_reclaimable 100\n");
	check_measures(5000, 4100);

	save("cg/job/memory.max", "9000\n");
	save("cg/job/memory.current", "8000\n");
	check_measures(5000, 1000);
	save("cg/job/memory.current", "9100\n");
	check_measures(5000, 0);
}

static void version_2_in_a_namespace_reads_the_top(void)
{
	save("proc/self/mountinfo", "30 1 0:26 / /cg ro - cgroup2 cgroup rw\n");
	save("proc/self/cgroup", "0::/\n");
	save("cg/memory.max", "9000\n");
	check_measures(9000, 9000);
}

static void version_1_in_a_container_counts_shared_memory_as_used(void)
{
	save("proc/self/mountinfo", "29 1 0:25 / /unified rw - cgroup2 cgroup2 rw\n"
	                            "30 1 0:26 /docker/a /cpu rw - cgroup cgroup rw,cpu\n"
	                            "31 1 0:27 /docker/a /cg rw - cgroup cgroup rw,memory\n");
	save("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/a/inner\n0::/\n");
	save("cg/memory.stat", "cache 1\nhierarchical_memory_limit 9000\ntotal_cache 7000\n"
	                       "total_rss 1000\ntotal_rss_huge 7\ntotal_shmem 500\n");
	check_measures(9000, 7500);
	save("cg/inner/memory.stat", "hierarchical_memory_limit 6000\ntotal_rss 100\n");
	check_measures(6000, 5900);
}

static void this_machine_has_memory(void)
{
	struct memory_state state = memory_measure();

	CHECK(state.available_bytes > MIB && state.available_bytes < state.limit_bytes);
}

TEST_MAIN(CASE(without_cgroups_the_machine_is_the_limit),
          CASE(version_2_takes_the_tightest_ancestor), CASE(version_2_in_a_namespace_reads_the_top),
          CASE(version_1_in_a_container_counts_shared_memory_as_used),
          CASE(this_machine_has_memory))
