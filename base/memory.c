#include "base/memory.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/size.h"
#include "base/text.h"

#define TEXT_BYTES 8192

/* What is looked up once: a container host can have thousands of mounts. */
struct limits {
	int version; /* of the memory controller; 0 if it is not mounted */
	char mount[PATH_MAX];
	char top[PATH_MAX];   /* the cgroup that a container's mount shows, or "" */
	char base[PATH_MAX];  /* the folder of that one, or of the root of our cgroup namespace */
	uint64_t slurm_bytes; /* UINT64_MAX outside a job */
};

static unsigned sharing_tasks = 1;

uint32_t page_bytes(void)
{
	return getpagesize();
}

/* A file that cannot be read is empty. */
static const char *read_text(const char *folder, const char *name, char text[TEXT_BYTES])
{
	char path[PATH_MAX];
	bool fits = snprintf(path, sizeof(path), "%s/%s", folder, name) < (int)sizeof(path);
	AUTO_CLOSE int fd = fits ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	ssize_t length = fd < 0 ? 0 : read(fd, text, TEXT_BYTES - 1);

	text[MAX(length, 0)] = '\0';
	return text;
}

/* The number after @key at the start of a line. The empty key suits a file of one number. */
static uint64_t number_after(const char *text, const char *key, uint64_t fallback)
{
	const char *line = text;
	char *end;

	while (strncmp(line, key, strlen(key)) != 0) {
		line = strchr(line, '\n');
		if (!line)
			return fallback;
		line++;
	}
	line += strlen(key);

	uint64_t number = strtoull(line, &end, 10);

	return end == line ? fallback : number;
}

static bool matches(const char *pattern, const char *text)
{
	return fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

/* Where both versions are mounted, the controller belongs to version 1 if that names it. */
static void find_mount(const char *root, struct limits *found)
{
	AUTO_FREE char *line = NULL;
	AUTO_FREE char *path = text_format("%s/proc/self/mountinfo", root);
	FILE *mounts = path ? fopen(path, "re") : NULL;

	if (!mounts)
		return;
	for (size_t capacity = 0; found->version != 1 && getline(&line, &capacity, mounts) > 0;) {
		char top[1024], folder[1024];
		bool is_version_1 = matches("* - cgroup *[ ,]memory[,\n]*", line);

		if ((!is_version_1 && (found->version || !strstr(line, " - cgroup2 "))) ||
		    sscanf(line, "%*s %*s %*s %1023s %1023s", top, folder) != 2)
			continue;
		found->version = is_version_1 ? 1 : 2;
		snprintf(found->mount, sizeof(found->mount), "%s%s", root, folder);
		snprintf(found->top, sizeof(found->top), "%s", strcmp(top, "/") == 0 ? "" : top);
	}
	fclose(mounts);
	memcpy(found->base, found->mount, sizeof(found->base));
}

/* This process's cgroup below the top, or "" if it lies elsewhere. */
static const char *own_cgroup(const char *root, const struct limits *limits, char text[TEXT_BYTES])
{
	size_t top_length = strlen(limits->top);

	read_text(root, "proc/self/cgroup", text);
	for (char *line; (line = strsep(&text, "\n"));) {
		const char *path = strchr(line, '/');

		if (matches(limits->version == 1 ? "*[:,]memory?(,*):/*" : "0::/*", line) &&
		    strncmp(path, limits->top, top_length) == 0 && path[top_length] == '/' &&
		    strncmp(path + top_length, "/..", 3) != 0)
			return path + top_length;
	}
	return "";
}

static bool lists_this_process(const char *base, const char *cgroup)
{
	AUTO_FREE char *path = text_format("%s%s/cgroup.procs", base, cgroup);
	FILE *members = path ? fopen(path, "re") : NULL;
	int member = 0;

	if (!members)
		return false;
	while (member != getpid() && fscanf(members, "%d", &member) == 1)
		;
	fclose(members);
	return member == getpid();
}

/*
 * In a cgroup namespace that kept the host's mount, the top reads "/../..". That tells how deep the
 * namespace's root lies, but not its name, so we look for ourselves at that depth.
 */
static void find_namespace_root(const char *root, struct limits *limits)
{
	char text[TEXT_BYTES], pattern[2 * PATH_MAX], *end = stpcpy(pattern, limits->mount);
	glob_t folders;

	for (size_t depth = strlen(limits->top) / strlen("/.."); depth > 0; depth--)
		end = stpcpy(end, "/*");
	*limits->top = '\0';

	const char *cgroup = own_cgroup(root, limits, text);

	if (glob(pattern, GLOB_ONLYDIR, NULL, &folders) != 0)
		return;
	for (size_t i = 0; i < folders.gl_pathc; i++)
		if (lists_this_process(folders.gl_pathv[i], cgroup))
			snprintf(limits->base, sizeof(limits->base), "%s", folders.gl_pathv[i]);
	globfree(&folders);
}

/* The job's share of this node, which many sites do not enforce by a cgroup. --mem=0 is all. */
static uint64_t slurm_bytes(void)
{
	static const char *const variables[][2] = {
		{"SLURM_MEM_PER_NODE", NULL},
		{"SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"},
		{"SLURM_MEM_PER_CPU", "SLURM_JOB_CPUS_PER_NODE"},
		{"SLURM_MEM_PER_CPU", "SLURM_CPUS_PER_TASK"},
		{"SLURM_MEM_PER_GPU", "SLURM_GPUS_ON_NODE"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const char *size = getenv(variables[i][0]);
		const char *count = variables[i][1] ? getenv(variables[i][1]) : "1";
		uint64_t bytes;

		if (size && count && size_parse(size, 0, &bytes) == 0 &&
		    !__builtin_mul_overflow(bytes, matches("+([0-9])", size) ? MIB : 1, &bytes) &&
		    !__builtin_mul_overflow(bytes, number_after(count, "", 0), &bytes) && bytes > 0)
			return bytes;
	}
	return UINT64_MAX;
}

static void find_limits(const char *root, struct limits *limits)
{
	limits->slurm_bytes = slurm_bytes();
	find_mount(root, limits);
	if (matches("+(/..)", limits->top))
		find_namespace_root(root, limits);
}

static void apply_limit(struct memory_state *state, uint64_t limit_bytes, uint64_t used_bytes)
{
	uint64_t room_bytes = limit_bytes - MIN(used_bytes, limit_bytes);

	state->limit_bytes = MIN(state->limit_bytes, limit_bytes);
	state->available_bytes = MIN(state->available_bytes, room_bytes);
}

/* Version 1 does not say how much kernel memory is reclaimable. Under a dataset, nearly all. */
static void apply_version_1(struct memory_state *state, const char *folder, uint64_t job_bytes)
{
	char text[TEXT_BYTES];
	uint64_t limit = number_after(read_text(folder, "memory.stat", text),
	                              "hierarchical_memory_limit ", UINT64_MAX);

	apply_limit(state, MIN(limit, job_bytes),
	            number_after(text, "total_rss ", 0) + number_after(text, "total_shmem ", 0));
}

static void apply_version_2(struct memory_state *state, const char *folder, uint64_t job_bytes)
{
	char text[TEXT_BYTES];
	uint64_t hard = number_after(read_text(folder, "memory.max", text), "", UINT64_MAX);
	uint64_t soft = number_after(read_text(folder, "memory.high", text), "", UINT64_MAX);
	uint64_t limit = MIN(MIN(hard, soft), job_bytes);

	if (limit == UINT64_MAX)
		return;

	uint64_t charged = number_after(read_text(folder, "memory.current", text), "", 0);

	read_text(folder, "memory.stat", text);

	uint64_t reclaimable = number_after(text, "active_file ", 0) +
	                       number_after(text, "inactive_file ", 0) +
	                       number_after(text, "slab_reclaimable ", 0);

	apply_limit(state, limit, charged - MIN(reclaimable, charged));
}

static struct memory_state measure(const char *root, const struct limits *limits)
{
	char text[TEXT_BYTES], folder[PATH_MAX + TEXT_BYTES];
	uint64_t machine_kib = (uint64_t)sysconf(_SC_PHYS_PAGES) * page_bytes() / KIB;

	machine_kib = number_after(read_text(root, "proc/meminfo", text), "MemTotal:", machine_kib);

	struct memory_state state = {
		.limit_bytes = machine_kib * KIB,
		.available_bytes = number_after(text, "MemAvailable:", machine_kib / 2) * KIB,
	};

	/* Without a cgroup of the job's, all that we know of its use is our own. */
	if (limits->slurm_bytes != UINT64_MAX) {
		uint64_t pages = 0;

		sscanf(read_text(root, "proc/self/statm", text), "%*u %" SCNu64, &pages);
		apply_limit(&state, limits->slurm_bytes, pages * page_bytes() * sharing_tasks);
	}
	if (limits->version == 0)
		return state;
	snprintf(folder, sizeof(folder), "%s%s", limits->base, own_cgroup(root, limits, text));
	for (;;) {
		char *last = strrchr(folder + strlen(limits->mount), '/');
		bool is_job = last && matches("/job_+([0-9])", last);

		(limits->version == 1 ? apply_version_1 : apply_version_2)(
			&state, folder, is_job ? limits->slurm_bytes : UINT64_MAX);
		if (!last)
			return state;
		*last = '\0';
	}
}

struct memory_state memory_measure_below(const char *root)
{
	struct limits limits = {0};

	find_limits(root, &limits);
	return measure(root, &limits);
}

static struct limits own_limits;

static void find_own_limits(void)
{
	find_limits("", &own_limits);
}

struct memory_state memory_measure(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_own_limits);

	struct memory_state state = measure("", &own_limits);

	state.available_bytes /= sharing_tasks;
	return state;
}

void memory_share_among_tasks(void)
{
	sharing_tasks = 1;
	for (const char *ranks = getenv("SLURM_GTIDS"); ranks && *ranks; ranks++)
		sharing_tasks += *ranks == ',';
}
