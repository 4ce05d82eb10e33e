#include "fs/fuse/fusermount.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/descriptors.h"
#include "base/text.h"

bool fusermount_is_needed(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

	syscall(SYS_capget, &header, sets);
	return !(sets[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective & CAP_TO_MASK(CAP_SYS_ADMIN));
}

static char *find_program(const char *name, mode_t mode)
{
	AUTO_FREE char *folders = text_format("/usr/bin:/bin:%s", getenv("PATH") ?: "");
	char *rest = folders;
	struct stat attributes;

	for (const char *folder; (folder = strsep(&rest, ":"));) {
		AUTO_FREE char *path = text_format("%s/%s", folder, name);

		if (path && stat(path, &attributes) == 0 && (attributes.st_mode & mode) == mode &&
		    access(path, X_OK) == 0)
			return TAKE(path);
	}
	return NULL;
}

/* A container may have a stand-in that is not setuid. NULL if there is none at all. */
static char *find_helper(void)
{
	char *helper = NULL;

	for (int try = 0; !helper && try < 4; try++)
		helper =
			find_program(try % 2 ? "fusermount" : "fusermount3", try < 2 ? S_ISUID : 0);
	return helper;
}

/* One that @stays must not keep our caller's pipes open. */
static int start(char *const arguments[], int socket, bool stays, pid_t *child)
{
	/* Before glibc 2.29, only a copy to another number outlasts the exec. */
	int inherited = socket == 3 ? 4 : 3;
	posix_spawn_file_actions_t actions;
	size_t count = 0;

	if (!arguments[0])
		return -ENOENT;
	while (environ[count])
		count++;

	AUTO_FREE char **variables = calloc(count + 2, sizeof(*variables));

	if (!variables)
		return -ENOMEM;
	variables[0] = inherited == 3 ? "_FUSE_COMMFD=3" : "_FUSE_COMMFD=4";
	memcpy(variables + 1, environ, count * sizeof(*variables));
	posix_spawn_file_actions_init(&actions);
	if (socket >= 0)
		posix_spawn_file_actions_adddup2(&actions, socket, inherited);
	for (int fd = STDIN_FILENO; stays && fd <= STDERR_FILENO; fd++)
		posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);

	int status = posix_spawn(child, arguments[0], &actions, NULL, arguments, variables);

	posix_spawn_file_actions_destroy(&actions);
	return -status;
}

int fusermount_mount(const char *path, const char *options)
{
	AUTO_FREE char *helper = find_helper();
	bool is_version_2 = helper && !strchr(basename(helper), '3');
	AUTO_FREE char *all_options = text_format("%s%s", options, is_version_2 ? ",nonempty" : "");
	char *arguments[] = {helper, "-o", all_options, "--", (char *)path, NULL};
	bool stays = strstr(options, ",auto_unmount"); /* to unmount when our socket closes */
	int ends[2];
	pid_t child;

	if (!all_options || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;

	AUTO_CLOSE int socket = ends[0];
	int status = start(arguments, ends[1], stays, &child);

	close(ends[1]);
	if (status < 0)
		return status;

	int fd = descriptor_receive(socket);

	if (fd >= 0 && stays)
		take_descriptor(&socket);
	else
		TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	return fd;
}

int fusermount_unmount(const char *path, bool lazy)
{
	AUTO_FREE char *helper = find_helper();
	char *arguments[] = {helper, lazy ? "-uqz" : "-uq", "--", (char *)path, NULL};
	pid_t child;
	int status = start(arguments, -1, false, &child);

	if (status < 0)
		return status;
	if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
		return -errno;
	return status == 0 ? 0 : -EBUSY;
}
