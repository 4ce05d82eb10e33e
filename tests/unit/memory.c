#include "base/memory.h"

#include <sys/stat.h>
#include <unistd.h>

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
	clearenv();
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

static void a_namespace_is_found_in_the_hosts_mount(void)
{
	char members[64];

	snprintf(members, sizeof(members), "%d0\n%d\n7\n", getpid(), getpid());
	save("proc/self/mountinfo", "30 1 0:26 /../.. /cg ro - cgroup2 cgroup rw\n");
	save("proc/self/cgroup", "0::/inner\n");
	save("cg/pods/another/inner/cgroup.procs", "0\n");
	save("cg/pods/another/memory.max", "1000\n");
	save("cg/pods/ours/inner/cgroup.procs", members);
	save("cg/pods/ours/memory.max", "9000\n");
	save("cg/pods/third/inner/cgroup.procs", "");
	check_measures(9000, 9000);
	save("cg/pods/memory.max", "8000\n");
	check_measures(8000, 8000);
	save("cg/pods/ours/inner/memory.max", "7000\n");
	check_measures(7000, 7000);
}

/* On a node of 1 TiB. @variables are NAME=VALUE, without their SLURM_. */
static struct memory_state measure_job(const char *variables)
{
	char name[64] = "SLURM_", value[32];

	clearenv();
	for (int used; sscanf(variables, " %50[^=]=%31s%n", name + 6, value, &used) == 2;
	     variables += used)
		CHECK(setenv(name, value, 1) == 0);
	save("proc/meminfo", "MemTotal: 1073741824 kB\nMemAvailable: 1073741824 kB\n");
	return memory_measure_below(".");
}

static void a_slurm_request_is_a_limit(void)
{
	static const struct {
		const char *variables;
		uint64_t gib;
	} jobs[] = {
		{"MEM_PER_NODE=65536 CPUS_ON_NODE=8", 64},
		{"MEM_PER_NODE=64G", 64},
		{"MEM_PER_CPU=2048 CPUS_ON_NODE=8 CPUS_PER_TASK=2", 16},
		{"MEM_PER_CPU=2048 JOB_CPUS_PER_NODE=4(x2)", 8},
		{"MEM_PER_CPU=2048 CPUS_PER_TASK=2", 4},
		{"MEM_PER_GPU=10240 GPUS_ON_NODE=4 CPUS_ON_NODE=8", 40},
		{"MEM_PER_NODE=0", 1024},
		{"MEM_PER_NODE=lots", 1024},
		{"MEM_PER_NODE=17592186044417", 1024},
		{"CPUS_ON_NODE=8", 1024},
	};

	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		CHECK(measure_job(jobs[i].variables).limit_bytes == jobs[i].gib * GIB);
}

static void what_a_slurm_job_uses_is_not_available(void)
{
	save("proc/self/statm", "5000 100 1 1 0 1 0\n");
	CHECK(measure_job("MEM_PER_NODE=1024").available_bytes ==
	      GIB - 100 * sysconf(_SC_PAGESIZE));

	save("proc/self/mountinfo", "30 1 0:26 / /cg rw - cgroup2 cgroup2 rw\n");
	save("proc/self/cgroup", "0::/slurm/job_12/step_0\n");
	save("cg/slurm/memory.current", "900000000000\n");
	save("cg/slurm/job_12/memory.max", "max\n");
	save("cg/slurm/job_12/memory.current", "500000000\n");
	CHECK(measure_job("MEM_PER_NODE=1024").available_bytes == GIB - 500000000);

	save("proc/self/mountinfo", "31 1 0:27 / /cg rw - cgroup cgroup rw,memory,hugetlb\n");
	save("proc/self/cgroup", "4:memory,hugetlb:/slurm/job_12/step_0\n");
	save("cg/slurm/job_12/memory.stat", "total_rss 600000000\n");
	CHECK(measure_job("MEM_PER_NODE=1024").available_bytes == GIB - 600000000);
}

static void this_machine_has_memory(void)
{
	struct memory_state state = memory_measure();

	CHECK(state.available_bytes > MIB && state.available_bytes < state.limit_bytes);
}

TEST_MAIN(CASE(without_cgroups_the_machine_is_the_limit),
          CASE(version_2_takes_the_tightest_ancestor), CASE(version_2_in_a_namespace_reads_the_top),
          CASE(version_1_in_a_container_counts_shared_memory_as_used),
          CASE(a_namespace_is_found_in_the_hosts_mount), CASE(a_slurm_request_is_a_limit),
          CASE(what_a_slurm_job_uses_is_not_available), CASE(this_machine_has_memory))
