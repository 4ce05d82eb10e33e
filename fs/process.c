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

struct requester process_identify(pid_t thread)
{
	struct slot *slot = &slots[(unsigned)thread % ARRAY_SIZE(slots)];
	uint64_t now_ns = clock_now_ns();

	pthread_mutex_lock(&slots_lock);
	struct slot known = *slot;

	pthread_mutex_unlock(&slots_lock);
	if (known.thread == thread && now_ns < known.expiry_ns)
		return known.reader;

	AUTO_FREE char *status = read_status(thread);

	known = (struct slot){thread, {.process = thread}, now_ns + NS_PER_S};
	if (status) {
		known.reader.process = number_after(status, "\nTgid:", 10);
		known.reader.parent = number_after(status, "\nPPid:", 10);
	}
	AUTO_LOCK(&slots_lock);
	*slot = known;
	return known.reader;
}

/* The kernel turns any fatal signal into a SIGKILL for each thread. */
bool process_is_dying(pid_t thread)
{
	AUTO_FREE char *status = read_status(thread);

	return status && number_after(status, "\nSigPnd:", 16) >> (SIGKILL - 1) & 1;
}
