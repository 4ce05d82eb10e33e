#include "base/memory.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"

#define TEXT_BYTES 8192

/* Where the memory controller is mounted. */
struct hierarchy {
	int version; /* 0: nowhere */
	char folder[PATH_MAX];
	char top[PATH_MAX]; /* the cgroup that the folder shows: in a container, not the root */
};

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

static bool lists_memory(char *controllers)
{
	for (const char *name; (name = strsep(&controllers, ","));)
		if (strcmp(name, "memory") == 0)
			return true;
	return false;
}

/* Where both versions are mounted, the controller belongs to version 1 if that names it. */
static void hierarchy_find(const char *root, struct hierarchy *found)
{
	AUTO_FREE char *line = NULL;
	size_t capacity = 0;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/proc/self/mountinfo", root);

	FILE *mounts = fopen(path, "re");

	if (!mounts)
		return;
	while (getline(&line, &capacity, mounts) > 0) {
		char top[1024], folder[1024], type[16], options[256];
		const char *tail = strstr(line, " - ");

		if (!tail || sscanf(line, "%*s %*s %*s %1023s %1023s", top, folder) != 2 ||
		    sscanf(tail, " - %15s %*s %255s", type, options) != 2)
			continue;
		if (strcmp(type, "cgroup") == 0 && lists_memory(options) && found->version != 1)
			found->version = 1;
		else if (strcmp(type, "cgroup2") == 0 && found->version == 0)
			found->version = 2;
		else
			continue;
		snprintf(found->folder, sizeof(found->folder), "%s%s", root, folder);
		snprintf(found->top, sizeof(found->top), "%s", strcmp(top, "/") == 0 ? "" : top);
	}
	fclose(mounts);
}

/* This process's cgroup below the hierarchy's top, or "" if it lies elsewhere. */
static const char *own_cgroup(const struct hierarchy *hierarchy, char *memberships)
{
	size_t top_length = strlen(hierarchy->top);

	for (char *path; (path = strsep(&memberships, "\n"));) {
		strsep(&path, ":");

		char *controllers = strsep(&path, ":");

		if (!path || !(hierarchy->version == 1 ? lists_memory(controllers) : !*controllers))
			continue;
		if (strncmp(path, hierarchy->top, top_length) == 0 && path[top_length] == '/' &&
		    strncmp(path + top_length, "/..", 3) != 0)
			return path + top_length;
	}
	return "";
}

static void apply_limit(struct memory_state *state, uint64_t limit_bytes, uint64_t used_bytes)
{
	uint64_t room_bytes = limit_bytes - MIN(used_bytes, limit_bytes);

	state->limit_bytes = MIN(state->limit_bytes, limit_bytes);
	state->available_bytes = MIN(state->available_bytes, room_bytes);
}

/* Version 1 does not say how much kernel memory is reclaimable. Under a dataset, nearly all. */
static void apply_version_1(struct memory_state *state, const char *folder)
{
	char text[TEXT_BYTES];

	read_text(folder, "memory.stat", text);
	apply_limit(state, number_after(text, "hierarchical_memory_limit ", UINT64_MAX),
	            number_after(text, "total_rss ", 0) + number_after(text, "total_shmem ", 0));
}

static void apply_version_2(struct memory_state *state, const char *folder)
{
	char text[TEXT_BYTES];
	uint64_t hard = number_after(read_text(folder, "memory.max", text), "", UINT64_MAX);
	uint64_t soft = number_after(read_text(folder, "memory.high", text), "", UINT64_MAX);

	if (MIN(hard, soft) == UINT64_MAX)
		return;

	uint64_t charged = number_after(read_text(folder, "memory.current", text), "", 0);

	read_text(folder, "memory.stat", text);

	uint64_t reclaimable = number_after(text, "active_file ", 0) +
	                       number_after(text, "inactive_file ", 0) +
	                       number_after(text, "slab_reclaimable ", 0);

	apply_limit(state, MIN(hard, soft), charged - MIN(reclaimable, charged));
}

static struct memory_state measure(const char *root, const struct hierarchy *hierarchy)
{
	char text[TEXT_BYTES], folder[PATH_MAX + TEXT_BYTES];
	uint64_t machine_kib = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / KIB;

	machine_kib = number_after(read_text(root, "proc/meminfo", text), "MemTotal:", machine_kib);

	struct memory_state state = {
		.limit_bytes = machine_kib * KIB,
		.available_bytes = number_after(text, "MemAvailable:", machine_kib / 2) * KIB,
	};

	if (hierarchy->version == 0)
		return state;
	read_text(root, "proc/self/cgroup", text);
	snprintf(folder, sizeof(folder), "%s%s", hierarchy->folder, own_cgroup(hierarchy, text));
	for (;;) {
		char *last = strrchr(folder + strlen(hierarchy->folder), '/');

		(hierarchy->version == 1 ? apply_version_1 : apply_version_2)(&state, folder);
		if (!last)
			return state;
		*last = '\0';
	}
}

struct memory_state memory_measure_below(const char *root)
{
	struct hierarchy hierarchy = {0};

	hierarchy_find(root, &hierarchy);
	return measure(root, &hierarchy);
}

/* Looked up once: a container host can have thousands of mounts. */
static struct hierarchy own_hierarchy;

static void own_hierarchy_find(void)
{
	hierarchy_find("", &own_hierarchy);
}

struct memory_state memory_measure(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, own_hierarchy_find);
	return measure("", &own_hierarchy);
}
