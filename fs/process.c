#include "fs/process.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/clock.h"

#define SLOTS 1024
#define STATUS_BYTES 4096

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
static void read_status(pid_t thread, char status[STATUS_BYTES])
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/status", (int)thread);

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? 0 : read(fd, status, STATUS_BYTES - 1);

	status[MAX(length, 0)] = '\0';
}

static uint64_t status_field(const char *status, const char *label, int base)
{
	const char *line = strstr(status, label);

	return line ? strtoull(line + strlen(label), NULL, base) : 0;
}

struct requester process_identify(struct process_table *table, pid_t thread)
{
	struct slot *slot = &table->slots[(unsigned)thread % SLOTS];
	uint64_t now_ns = clock_now_ns();
	char status[STATUS_BYTES];

	pthread_mutex_lock(&table->lock);
	struct slot known = *slot;

	pthread_mutex_unlock(&table->lock);
	if (known.thread == thread && now_ns < known.expiry_ns)
		return known.reader;

	read_status(thread, status);
	known = (struct slot){
		.thread = thread,
		.reader.process = *status ? status_field(status, "\nTgid:", 10) : (uint32_t)thread,
		.reader.parent = status_field(status, "\nPPid:", 10),
		.expiry_ns = now_ns + NS_PER_S,
	};
	pthread_mutex_lock(&table->lock);
	*slot = known;
	pthread_mutex_unlock(&table->lock);
	return known.reader;
}

/* The kernel turns any fatal signal into a SIGKILL for each thread. */
bool process_is_dying(pid_t thread)
{
	char status[STATUS_BYTES];

	read_status(thread, status);
	return status_field(status, "\nSigPnd:", 16) >> (SIGKILL - 1) & 1;
}
