#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "fs/control.h"
#include "fs/mount.h"
#include "fs/mount_table.h"

/* It lives on if the mount was copied into another namespace. */
#define DAEMON_EXIT_MS 5000

static int watch_daemon(const char *path)
{
	struct control_message message = {.command = CONTROL_IDENTIFY};
	AUTO_CLOSE int fd = control_open(path, NULL);
	uint32_t pid;

	if (fd < 0 || control_ask(fd, &message, &pid, sizeof(pid), NULL) < 0)
		return -1;
	return (int)syscall(SYS_pidfd_open, pid, 0);
}

/* Gives -EBUSY for any refusal, since fusermount3 does not say which it was. */
static int run_fusermount(const char *path, bool lazy)
{
	char *arguments[] = {"fusermount3", lazy ? "-uqz" : "-uq", "--", (char *)path, NULL};
	pid_t child;
	int status = posix_spawnp(&child, arguments[0], NULL, NULL, arguments, environ);

	if (status != 0)
		return -status;
	if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
		return -errno;
	return status == 0 ? 0 : -EBUSY;
}

static int explain_refusal(const char *path, int status, struct error *error)
{
	char users[512];

	if (status == -ENOENT)
		return error_say(error, status, "cannot unmount %s: fusermount3 is not installed",
		                 path);
	if (status != -EBUSY)
		return error_set(error, status, "cannot unmount %s", path);
	mount_table_users(path, users, sizeof(users));
	if (users[0])
		return error_say(error, status, "%s is in use by %s; end them, or use --lazy", path,
		                 users);
	return error_say(error, status,
	                 "cannot unmount %s: it is another user's, or in use out of our sight",
	                 path);
}

int mount_remove(const char *folder, bool lazy, struct error *error)
{
	char path[PATH_MAX];
	int status = mount_table_resolve(folder, path, error);

	if (status < 0)
		return status;
	if (!mount_table_has(path))
		return error_say(error, -EINVAL, "%s is not a stridefs mount point", folder);

	AUTO_CLOSE int daemon = lazy ? -1 : watch_daemon(path);

	status = umount2(path, lazy ? MNT_DETACH : 0) == 0 ? 0 : -errno;
	if (status == -EPERM)
		status = run_fusermount(path, lazy);
	if (status < 0)
		return explain_refusal(path, status, error);
	if (daemon >= 0)
		poll(&(struct pollfd){.fd = daemon, .events = POLLIN}, 1, DAEMON_EXIT_MS);
	return 0;
}
