#include "fs/process.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/clock.h"

#define SLOTS 1024

struct slot {
	pid_t thread;
	struct requester reader;
	uint64_t expiry_ns;
};

struct process_table {
	pthread_mutex_t lock;
	struct slot slots[SLOTS];
};

struct process_table *process_table_new(void)
{
	struct process_table *table = calloc(1, sizeof(*table));

	if (table)
		pthread_mutex_init(&table->lock, NULL);
	return table;
}

void process_table_free(struct process_table *table)
{
	free(table);
}

/* Of the files in /proc, `status` takes no lock that a reader in a page fault could be holding. */
static FILE *open_status(pid_t thread)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/status", (int)thread);
	return fopen(path, "re");
}

/* Reads on to the line with @label. The lines have no bound: one lists all of a user's groups. */
static uint64_t next_field(FILE *status, const char *label, int base)
{
	AUTO_FREE char *line = NULL;

	for (size_t capacity = 0; getline(&line, &capacity, status) > 0;)
		if (strncmp(line, label, strlen(label)) == 0)
			return strtoull(line + strlen(label), NULL, base);
	return 0;
}

struct requester process_identify(struct process_table *table, pid_t thread)
{
	struct slot *slot = &table->slots[(unsigned)thread % SLOTS];
	uint64_t now_ns = clock_now_ns();

	pthread_mutex_lock(&table->lock);
	struct slot known = *slot;

	pthread_mutex_unlock(&table->lock);
	if (known.thread == thread && now_ns < known.expiry_ns)
		return known.reader;

	FILE *status = open_status(thread);

	known = (struct slot){thread, {.process = thread}, now_ns + NS_PER_S};
	if (status) {
		known.reader.process = next_field(status, "Tgid:", 10);
		known.reader.parent = next_field(status, "PPid:", 10);
		fclose(status);
	}
	pthread_mutex_lock(&table->lock);
	*slot = known;
	pthread_mutex_unlock(&table->lock);
	return known.reader;
}

/* The kernel turns any fatal signal into a SIGKILL for each thread. */
bool process_is_dying(pid_t thread)
{
	FILE *status = open_status(thread);

	if (!status)
		return false;

	uint64_t pending = next_field(status, "SigPnd:", 16);

	fclose(status);
	return pending >> (SIGKILL - 1) & 1;
}
