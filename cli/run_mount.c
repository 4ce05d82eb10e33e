#include "cli/run_mount.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/run_child.h"
#include "fs/control.h"
#include "fs/mount_table.h"
#include "store/http/http.h"

#define TURN_PATIENCE_S 60

/* Runs take turns at mounting and unmounting, by a lock on the parent folder where possible. */
static int turn_take(const char *folder)
{
	AUTO_FREE char *copy = strdup(folder);
	int fd = copy ? open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
	uint64_t deadline_ns = clock_now_ns() + TURN_PATIENCE_S * NS_PER_S;

	while (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK &&
	       clock_now_ns() < deadline_ns)
		usleep(20000);
	return fd;
}

/* The image that is mounted uppermost on @folder, or NULL if none is or its daemon has ended. */
static char *mounted_image(const char *folder)
{
	return statfs(folder, &(struct statfs){0}) < 0 ? NULL : mount_table_image(folder);
}

static bool is_same_image(const char *mounted, const char *wanted)
{
	AUTO_FREE char *as_listed = store_is_url(wanted) ? http_url_without_secrets(wanted) : NULL;
	struct stat ours, theirs;

	if (stat(mounted, &theirs) == 0 && stat(wanted, &ours) == 0)
		return ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
	return strcmp(mounted, wanted) == 0 || (as_listed && strcmp(mounted, as_listed) == 0);
}

static int check_same_image(const char *folder, const char *mounted, const char *wanted,
                            struct error *error)
{
	if (is_same_image(mounted, wanted))
		return 0;
	if (store_is_url(mounted) || access(mounted, F_OK) == 0)
		return error_say(error, -EBUSY, "%s already shows another image, %s", folder,
		                 mounted);
	/* Inside a container the mount table has the host's path, which proves nothing. */
	log_warning("using what is mounted on %s already: %s", folder, mounted);
	return 0;
}

static int attach(struct run_mount *mount, const char *location, const char *folder,
                  const struct mount_options *options, struct error *error)
{
	mount->made_folder = mkdir(folder, 0777) == 0;
	if (!mount->made_folder && errno != EEXIST)
		return error_set(error, -errno, "cannot make the folder %s", folder);

	int status = mount_table_resolve(folder, mount->folder, error);

	if (status < 0)
		return status;

	AUTO_FREE char *mounted = mounted_image(mount->folder);

	status = mounted ? check_same_image(mount->folder, mounted, location, error)
	                 : mount_detached(location, mount->folder, options, error);
	if (status < 0)
		return status;
	mount->mounted_by_us = !mounted;
	mount->control = control_open(mount->folder, error);
	if (mount->control < 0)
		return mount->control;
	flock(mount->control, LOCK_SH | LOCK_NB);
	return 0;
}

int run_mount_acquire(struct run_mount *mount, const char *location, const char *folder,
                      const struct mount_options *options, struct error *error)
{
	UNUSED AUTO_CLOSE int turn = turn_take(folder);

	return attach(mount, location, folder, options, error);
}

/* Gives the turn, once no other run holds the mount or a signal ends the wait. */
static int await_other_runs(const struct run_mount *mount)
{
	for (bool patient = true, told = false;; told = true) {
		int turn = turn_take(mount->folder);

		if (!patient || flock(mount->control, LOCK_EX | LOCK_NB) == 0 ||
		    errno != EWOULDBLOCK)
			return turn;
		cleanup_descriptor(&turn);
		if (!told)
			log_notice("waiting for the other runs that use %s", mount->folder);
		patient = run_child_pause();
	}
}

void run_mount_release(struct run_mount *mount)
{
	UNUSED AUTO_CLOSE int turn = mount->mounted_by_us ? await_other_runs(mount) : -1;
	struct error error;

	if (mount->control >= 0)
		close(take_descriptor(&mount->control));
	if (mount->mounted_by_us && mount_remove(mount->folder, false, NULL) < 0 &&
	    mount_remove(mount->folder, true, &error) < 0)
		log_warning("%s", error.message);
	if (mount->made_folder)
		rmdir(mount->folder);
}
