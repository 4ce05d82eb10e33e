#include "fs/process.h"

#include <signal.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"

/* The threads that were identified last. */
static pthread_mutex_t slots_lock = PTHREAD_MUTEX_INITIALIZER;
static struct slot {
	pid_t thread;
	struct requester reader;
	uint64_t expiry_ns;
} slots[1024];

/* Servers that fork workers for a trainer, by their pid. */
static struct requester fork_servers[256];

/*
 * Of the files in /proc, `status` takes no lock that a reader in a page fault could be holding.
 * It can be long, since it lists all of a user's groups. NULL if the thread is gone.
 */
static char *read_status(pid_t thread)
{
	char path[32], *status;

	snprintf(path, sizeof(path), "/proc/%d/status", (int)thread);
	return text_read_file(path, &status, NULL) == 0 ? status : NULL;
}

static uint64_t number_after(const char *status, const char *label, int base)
{
	const char *line = strstr(status, label);

	return line ? strtoull(line + strlen(label), NULL, base) : 0;
}

static struct requester look_up(pid_t thread)
{
	AUTO_FREE char *status = read_status(thread);

	if (!status)
		return (struct requester){.process = thread};
	return (struct requester){number_after(status, "\nTgid:", 10),
	                          number_after(status, "\nPPid:", 10)};
}

static struct requester past_fork_server(struct requester reader)
{
	const struct requester *server = &fork_servers[reader.parent % ARRAY_SIZE(fork_servers)];

	return server->process == reader.parent ? (struct requester){reader.process, server->parent}
	                                        : reader;
}

struct requester process_identify(pid_t thread)
{
	struct slot *slot = &slots[(unsigned)thread % ARRAY_SIZE(slots)];
	uint64_t now_ns = clock_now_ns();

	pthread_mutex_lock(&slots_lock);
	bool is_known = slot->thread == thread && now_ns < slot->expiry_ns;
	struct requester reader = past_fork_server(slot->reader);

	pthread_mutex_unlock(&slots_lock);
	if (is_known)
		return reader;
	reader = look_up(thread);

	AUTO_LOCK(&slots_lock);
	*slot = (struct slot){thread, reader, now_ns + NS_PER_S};
	return past_fork_server(reader);
}

void process_skip_parent(pid_t process)
{
	struct requester server = look_up((pid_t)look_up(process).parent);

	AUTO_LOCK(&slots_lock);
	fork_servers[server.process % ARRAY_SIZE(fork_servers)] = server;
}

mode_t process_umask(pid_t thread)
{
	AUTO_FREE char *status = read_status(thread);

	return status ? number_after(status, "\nUmask:", 8) : 0;
}

/* The kernel turns any fatal signal into a SIGKILL for each thread. */
bool process_is_dying(pid_t thread)
{
	AUTO_FREE char *status = read_status(thread);

	return status && number_after(status, "\nSigPnd:", 16) >> (SIGKILL - 1) & 1;
}

bool process_has_ended(pid_t process)
{
	AUTO_FREE char *status = read_status(process);

	return !status ||
	       (strstr(status, "\nState:\tZ") && number_after(status, "\nThreads:", 10) == 1);
}
