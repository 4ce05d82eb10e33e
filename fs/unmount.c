#include <glob.h>
#include <string.h>
#include <sys/mount.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "fs/control.h"
#include "fs/fuse/fusermount.h"
#include "fs/mount.h"
#include "fs/process.h"

/* It lives on if the mount was copied into another namespace. */
#define DAEMON_EXIT_MS 5000
#define MAX_USERS_NAMED 8

/* 0 if it does not answer. */
static pid_t find_daemon(const char *path)
{
	struct control_message message = {.command = CONTROL_IDENTIFY};
	AUTO_CLOSE int fd = control_open(path, NULL);
	uint32_t pid;

	return fd < 0 || control_ask(fd, &message, &pid, sizeof(pid), NULL) < 0 ? 0 : (pid_t)pid;
}

static bool links_into(const char *link, const char *path)
{
	char target[PATH_MAX] = "";
	size_t length = strlen(path);

	return readlink(link, target, sizeof(target) - 1) > 0 &&
	       strncmp(target, path, length) == 0 && (target[length] == '/' || !target[length]);
}

/* Whether the @process, a folder of /proc, works in @path, or has a file there open or mapped. */
static bool uses(const char *process, const char *path)
{
	char pattern[64];
	glob_t links = {0};
	bool found = false;

	snprintf(pattern, sizeof(pattern), "%s/{cwd,fd/*,map_files/*}", process);
	glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &links);
	for (size_t i = 0; !found && i < links.gl_pathc; i++)
		found = links_into(links.gl_pathv[i], path);
	globfree(&links);
	return found;
}

/* Writes "python (123), bash (45)", or nothing if no process is seen to keep @path busy. */
static void name_users(FILE *stream, const char *path)
{
	glob_t processes = {0};
	int count = 0;

	glob("/proc/[1-9]*", 0, NULL, &processes);
	for (size_t i = 0; i < processes.gl_pathc; i++) {
		const char *process = processes.gl_pathv[i];
		AUTO_FREE char *file = text_format("%s/comm", process);
		AUTO_FREE char *name = NULL;

		if (file && uses(process, path) && text_read_file(file, &name, NULL) == 0 &&
		    ++count <= MAX_USERS_NAMED)
			fprintf(stream, "%s%.*s (%s)", count > 1 ? ", " : "",
			        (int)strcspn(name, "\n"), name, basename(process));
	}
	if (count > MAX_USERS_NAMED)
		fprintf(stream, " and %d more", count - MAX_USERS_NAMED);
	globfree(&processes);
}

static int explain_refusal(const char *path, int status, struct error *error)
{
	if (status == -ENOENT)
		return error_say(error, status, "cannot unmount %s: fusermount3 is not installed",
		                 path);
	if (status != -EBUSY)
		return error_set(error, status, "cannot unmount %s", path);

	char users[1024] = "";
	FILE *stream = fmemopen(users, sizeof(users), "w");

	if (stream) {
		name_users(stream, path);
		fclose(stream);
	}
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
	int status = mount_resolve(folder, path, error);

	if (status < 0)
		return status;
	if (!mount_is_at(path))
		return error_say(error, -EINVAL, "%s is not a stridefs mount point", folder);

	pid_t daemon = lazy ? 0 : find_daemon(path);

	status = umount2(path, lazy ? MNT_DETACH : 0) == 0 ? 0 : -errno;
	if (status == -EPERM)
		status = fusermount_unmount(path, lazy);
	if (status < 0)
		return explain_refusal(path, status, error);
	for (int ms = 0; daemon && ms < DAEMON_EXIT_MS && !process_has_ended(daemon); ms++)
		usleep(1000);
	return 0;
}
