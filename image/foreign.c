#include "image/foreign.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/memory.h"
#include "image/scan.h"
#include "image/squashfuse.h"

/* Sound tables are walked hundreds of times faster than this. */
#define SLOWEST_TABLE_BYTES_PER_S (10 * KIB)
#define SPARE_CPU_S 20

/* In memory that the child shares. */
struct outcome {
	bool finished;
	int status;
	struct error error;
};

/* If the child crashes or spins, it is to end quietly and alone. */
static void confine(const struct superblock *superblock)
{
	uint64_t table_bytes = superblock->tables_end - superblock->tables_offset;
	rlim_t cpu_s = SPARE_CPU_S + table_bytes / SLOWEST_TABLE_BYTES_PER_S;

	signal(SIGSEGV, SIG_DFL);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	prctl(PR_SET_DUMPABLE, 0);
	setrlimit(RLIMIT_CPU, &(struct rlimit){cpu_s, cpu_s});
	dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
}

static int walk_in_child(const struct foreign_tables *tables, int index_fd, struct outcome *outcome,
                         struct error *error)
{
	pid_t child = fork();
	int how = 0;

	if (child < 0)
		return error_set(error, -errno, "cannot start a process to index it");
	if (child == 0) {
		confine(tables->superblock);
		outcome->status = squashfuse_write_index(tables, &(struct output){.fd = index_fd},
		                                         &outcome->error);
		outcome->finished = true;
		_exit(0);
	}

	/* Where SIGCHLD is ignored this fails, but still not before the child has ended. */
	TEMP_FAILURE_RETRY(waitpid(child, &how, 0));
	if (!outcome->finished)
		return error_say(error, -EIO, "its SquashFS tables are damaged: %s",
		                 WIFSIGNALED(how) && WTERMSIG(how) == SIGKILL
		                         ? "reading them ran out of time or memory"
		                         : "libsquashfuse crashed on them");
	if (outcome->status < 0)
		return error_say(error, outcome->status, "%.*s",
		                 (int)sizeof(outcome->error.message) - 1, outcome->error.message);
	return 0;
}

static int walk(const struct foreign_tables *tables, int index_fd, struct error *error)
{
	struct outcome *outcome = mmap(NULL, sizeof(*outcome), PROT_READ | PROT_WRITE,
	                               MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (outcome == MAP_FAILED)
		return error_no_memory(error);

	int status = walk_in_child(tables, index_fd, outcome, error);

	munmap(outcome, sizeof(*outcome));
	return status;
}

int foreign_index(struct store *store, const struct superblock *superblock, uint64_t identity_seed,
                  struct index **out, struct error *error)
{
	/* The library hops between the tables, so it gets a copy that was read in one pass. */
	AUTO_CLOSE int tables_fd = memfd_create("stridefs-tables", MFD_CLOEXEC);
	AUTO_CLOSE int index_fd = memfd_create("stridefs-index", MFD_CLOEXEC);
	struct foreign_tables tables = {tables_fd, superblock, .identity_seed = identity_seed};
	int status = tables_fd < 0 || index_fd < 0 ? -errno
	                                           : io_write_at(tables_fd, superblock->bytes,
	                                                         sizeof(superblock->bytes), 0);

	if (status == 0 &&
	    superblock->tables_end - superblock->tables_offset > memory_measure().available_bytes)
		status = -ENOMEM;
	if (status < 0)
		return error_set(error, status, "cannot index %s", store_name(store));
	status = scan_checksum(store, superblock->tables_offset, superblock->tables_end, tables_fd,
	                       &tables.checksum, error);
	if (status < 0)
		return status;

	tables.memory_limit_bytes = memory_measure().available_bytes;
	status = walk(&tables, index_fd, error);
	if (status == 0)
		status = index_open_memory(index_fd, out, error);
	if (status < 0)
		error_prefix(error, "%s", store_name(store));
	return status;
}
