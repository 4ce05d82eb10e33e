#include "cli/run_mount.h"

#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/run_child.h"
#include "fs/control.h"
#include "store/file_set.h"
#include "store/http/http.h"

#define LOCK_WAIT_S 60
#define LISTING_WAIT_S 3600
/* Marks a folder that a run has made, for the next run if SIGKILL leaves it behind. */
#define FOLDER_TIME 7531357

/*
 * A mount point comes and goes, so its lock is one byte of its parent. A folder takes only shared
 * locks: whoever then finds no other holder has it. Goes on without the lock where the file system
 * has none, or a stranger keeps it.
 */
static int lock_mount_point(const char *folder, unsigned wait_s)
{
	char path[PATH_MAX];

	if (mount_resolve(folder, path, NULL) < 0)
		snprintf(path, sizeof(path), "%s", folder);

	const char *name = basename(path);
	off_t byte = XXH3_64bits(name, strlen(name)) % INT32_MAX;
	int fd = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	uint64_t deadline_ns = clock_now_ns() + wait_s * NS_PER_S;

	for (;;) {
		struct flock ours = {.l_type = F_RDLCK, .l_start = byte, .l_len = 1}, other = ours;

		other.l_type = F_WRLCK;
		if (fcntl(fd, F_OFD_SETLK, &ours) < 0 || fcntl(fd, F_OFD_GETLK, &other) < 0 ||
		    other.l_type == F_UNLCK || clock_now_ns() >= deadline_ns)
			return fd;
		ours.l_type = F_UNLCK;
		fcntl(fd, F_OFD_SETLK, &ours);
		usleep(10000 + clock_now_ns() % 20000);
	}
}

static int describe(int control, struct mount_description *description, struct error *error)
{
	return control_ask(control, &(struct control_message){.command = CONTROL_DESCRIBE},
	                   description, sizeof(*description), error);
}

/* Removes the folder's mount if it is dead, or temporary and unused. False if runs still use it. */
static bool try_to_remove(const struct run_mount *mount)
{
	UNUSED AUTO_CLOSE int lock = lock_mount_point(mount->folder, LOCK_WAIT_S);
	struct mount_description description;
	struct stat folder;
	struct error error;

	if (mount_is_at(mount->folder)) {
		AUTO_CLOSE int control = control_open(mount->folder, NULL);

		if (control != -ENOTCONN && control != -ECONNABORTED &&
		    (describe(control, &description, NULL) < 0 || !description.is_temporary))
			return true;
		if (flock(control, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
			return false;
		close(take_descriptor(&control));
		if (mount_remove(mount->folder, false, NULL) < 0 &&
		    mount_remove(mount->folder, true, &error) < 0 && mount->mounted_by_us)
			log_warning("%s", error.message);
	}
	if (mount->removes_folder ||
	    (stat(mount->folder, &folder) == 0 && folder.st_mtime == FOLDER_TIME))
		rmdir(mount->folder);
	return true;
}

static _Noreturn void be_cleaner(const struct run_mount *mount)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	prctl(PR_SET_NAME, "mount cleaner");
	if (daemon(0, 0) == 0 && read(mount->keeper, &(char){0}, 1) == 0)
		while (!try_to_remove(mount))
			usleep(200000);
	_exit(0);
}

/* The cleaner comes first, so that there is no moment at which a kill would leave the mount. */
static int create(struct run_mount *mount, const char *location, struct mount_options options,
                  struct error *error)
{
	int status = mount_fork_daemon(&mount->keeper);

	if (status < 0)
		return error_set(error, status, "cannot start the daemon");
	if (status == 0)
		be_cleaner(mount);
	mount->is_temporary = mount->mounted_by_us = true;
	options.removes_folder = mount->removes_folder;
	status = mount_detached(location, mount->folder, &options, error);
	if (status < 0)
		return status;
	mount->control = control_open(mount->folder, error);
	return MIN(mount->control, 0);
}

/* Inside a container the mount table has the host's path, which proves nothing. */
static bool may_be_same_place(const char *mounted, const char *wanted)
{
	AUTO_FREE char *as_listed = store_is_url(wanted) ? http_url_without_secrets(wanted) : NULL;
	struct stat ours, theirs;

	if (store_is_url(mounted))
		return strcmp(mounted, wanted) == 0 ||
		       (as_listed && strcmp(mounted, as_listed) == 0);
	return stat(mounted, &theirs) < 0 ||
	       (stat(wanted, &ours) == 0 && ours.st_dev == theirs.st_dev &&
	        ours.st_ino == theirs.st_ino);
}

static int refuse(const struct run_mount *mount, const char *what, const char *mounted,
                  struct error *error)
{
	return error_say(error, -EBUSY,
	                 "%s already shows %s %s; unmount it, or name another folder",
	                 mount->folder, what, mounted);
}

/* What the mount shows in place of that source under @options, or NULL if it shows just that. */
static const char *find_difference(int control, const struct mount_description *description,
                                   uint64_t fingerprint, const struct mount_options *options)
{
	struct stat root;

	if (description->fingerprint != fingerprint)
		return "another image or other layers, or an earlier version of";
	if (fstat(control, &root) < 0 || root.st_ino != ROOT_INODE)
		return "only a folder of";
	/* Owners are compared only if they were asked for: the mount may be another user's. */
	if ((options->uid != getuid() && options->uid != root.st_uid) ||
	    (options->gid != getgid() && options->gid != root.st_gid) ||
	    (options->allow_other && !description->allow_other))
		return "with another uid, gid or allow_other";
	if (options->listing == (description->lists_as_source ? LISTING_SORTED : LISTING_AS_SOURCE))
		return description->lists_as_source ? "with unsorted listings"
		                                    : "with sorted listings";
	if (control_call(control, &(struct control_message){.command = CONTROL_PROBE}, NULL) < 0)
		return "an image that it can no longer read,";
	return NULL;
}

static int join(struct run_mount *mount, const char *mounted, const char *location,
                struct mount_options options, struct error *error)
{
	struct mount_description description;
	uint64_t fingerprint;

	if (!may_be_same_place(mounted, location))
		return refuse(mount, "another image,", mounted, error);
	mount->control = control_open(mount->folder, error);
	if (mount->control < 0)
		return mount->control;

	int status = describe(mount->control, &description, error);

	if (status >= 0)
		status = source_find_fingerprint(location, &options.source, &fingerprint, error);
	if (status < 0)
		return status;

	const char *difference =
		find_difference(mount->control, &description, fingerprint, &options);

	if (difference)
		return refuse(mount, difference, mounted, error);
	mount->is_temporary = description.is_temporary;
	mount->removes_folder = description.removes_folder;
	return 0;
}

int run_mount_acquire(struct run_mount *mount, const char *location, const char *folder,
                      const struct mount_options *options, struct error *error)
{
	UNUSED AUTO_CLOSE int lock =
		lock_mount_point(folder, file_set_is_at(location) ? LISTING_WAIT_S : LOCK_WAIT_S);

	*mount = (struct run_mount){.control = -1, .keeper = -1};
	mount->removes_folder = mkdir(folder, 0777) == 0;
	if (mount->removes_folder)
		utimensat(AT_FDCWD, folder, (struct timespec[]){{0, UTIME_OMIT}, {FOLDER_TIME, 0}},
		          0);
	else if (errno != EEXIST)
		return error_set(error, -errno, "cannot make the folder %s", folder);

	int status = mount_resolve(folder, mount->folder, error);

	if (status < 0)
		return status;

	AUTO_FREE char *mounted = mount_image_at(mount->folder);

	if (mounted && statfs(mount->folder, &(struct statfs){0}) == 0)
		status = join(mount, mounted, location, *options, error);
	else
		status = create(mount, location, *options, error);
	if (status == 0)
		flock(mount->control, LOCK_SH | LOCK_NB);
	return status;
}

/* The first run waits for the others, since a scheduler may kill what a finished task leaves. */
void run_mount_release(struct run_mount *mount)
{
	bool has_run = mount->control >= 0;

	close(take_descriptor(&mount->control));

	bool is_done = !mount->is_temporary || try_to_remove(mount);

	if (!is_done && mount->mounted_by_us && has_run) {
		log_notice("waiting for the other runs that use %s", mount->folder);
		while (!is_done && run_child_pause())
			is_done = try_to_remove(mount);
	}
	if (is_done)
		send(mount->keeper, "", 1, MSG_NOSIGNAL);
	close(take_descriptor(&mount->keeper));
}
