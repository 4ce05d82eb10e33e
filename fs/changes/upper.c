#include "fs/changes/upper.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sysmacros.h>

#include "base/io.h"
#include "base/log.h"
#include "image/merge.h"

#define DRAFT LAYER_MARK_PREFIX "draft"
#define DRAFT_LINK LAYER_MARK_PREFIX "link"
#define LOCK LAYER_MARK_PREFIX "lock"
/* The daemon of a mount that was just killed or detached may take a moment to go. */
#define LOCK_ATTEMPTS 50
#define LOCK_PAUSE_US 20000

static int result_of(int returned)
{
	return returned < 0 ? -errno : returned;
}

int upper_find(int root, const char *path)
{
	char copy[PATH_MAX], *rest = copy;
	int fd = root;

	snprintf(copy, sizeof(copy), "%s", path);
	while (rest && fd >= 0) {
		UNUSED AUTO_CLOSE int folder = fd == root ? -1 : fd;

		fd = result_of(openat(fd, strsep(&rest, "/"), O_PATH | O_NOFOLLOW | O_CLOEXEC));
	}
	return fd;
}

int upper_set_mode(int file, mode_t mode)
{
	return result_of(chmod(io_path(file).text, mode & ALLPERMS));
}

int upper_set_times(int file, const struct timespec times[2])
{
	return result_of(utimensat(AT_FDCWD, io_path(file).text, times, 0));
}

static int make_entry(int folder, const char *name, struct new_file file)
{
	mode_t mode = file.mode & ALLPERMS;

	if (S_ISREG(file.mode))
		return openat(folder, name, file.flags | O_CREAT | O_EXCL | O_CLOEXEC, mode);
	if (S_ISDIR(file.mode)   ? mkdirat(folder, name, mode)
	    : S_ISLNK(file.mode) ? symlinkat(file.target, folder, name)
	                         : mknodat(folder, name, file.mode, 0))
		return -1;
	return openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

int upper_create(int folder, const char *name, struct new_file file)
{
	struct stat made;
	int fd = S_ISCHR(file.mode) || S_ISBLK(file.mode)
	                 ? -EPERM
	                 : result_of(make_entry(folder, name, file));

	/* The mode has been through its maker's umask, and ours is not to count. */
	if (fd >= 0 && fstat(fd, &made) == 0 && file.mode & ~made.st_mode & ALLPERMS)
		upper_set_mode(fd, made.st_mode | file.mode);
	return fd;
}

/* A folder in which we work unseen: we may write whatever its mode, and its times stay. */
struct loan {
	int folder;
	struct stat before;
};

static struct loan borrow(int folder)
{
	struct loan loan = {.folder = folder};

	if (fstat(folder, &loan.before) < 0)
		loan.folder = -1;
	else if (~loan.before.st_mode & S_IRWXU)
		upper_set_mode(folder, loan.before.st_mode | S_IRWXU);
	return loan;
}

static void give_back(const struct loan *loan)
{
	if (loan->folder < 0)
		return;
	if (~loan->before.st_mode & S_IRWXU)
		upper_set_mode(loan->folder, loan->before.st_mode);
	upper_set_times(loan->folder,
	                (struct timespec[]){loan->before.st_atim, loan->before.st_mtim});
}
#define AUTO_LOAN UNUSED __attribute__((cleanup(give_back))) struct loan

/* A network file system shares the locks of files between machines, but not those of folders. */
static int open_lock(int root)
{
	struct stat attributes;

	if (fstat(root, &attributes) == 0 && major(attributes.st_dev) != 0)
		return io_reopen(root, O_RDONLY);

	AUTO_LOAN loan = borrow(root);

	return result_of(openat(root, LOCK, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
}

int upper_open(const char *path, int *lock, struct error *error)
{
	AUTO_FREE char *parents = strdup(path);

	for (char *slash = parents; slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		mkdir(parents, 0777);
	}
	if (mkdir(path, 0777) < 0 && errno != EEXIST)
		return error_set(error, -errno, "cannot make the folder for changes %s", path);

	AUTO_CLOSE int root = result_of(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	AUTO_CLOSE int locked = root < 0 ? root : open_lock(root);
	int status;

	if (locked < 0)
		return error_set(error, locked, "cannot keep changes in %s", path);
	for (int attempt = 1;
	     (status = result_of(flock(locked, LOCK_EX | LOCK_NB))) == -EWOULDBLOCK; attempt++) {
		if (attempt == LOCK_ATTEMPTS)
			return error_say(
				error, -EBUSY,
				"another mount keeps its changes in %s, and two would spoil each other's; share that mount, or name another folder",
				path);
		usleep(LOCK_PAUSE_US);
	}
	if (status < 0)
		log_warning("%s cannot be locked, so see that no other mount uses it: %s", path,
		            strerror(-status));
	upper_discard_draft(root);
	*lock = take_descriptor(&locked);
	return take_descriptor(&root);
}

int upper_create_draft(int root, struct new_file file)
{
	AUTO_LOAN loan = borrow(root);

	return upper_create(root, DRAFT, file);
}

int upper_publish_draft(int root, int folder, const char *name, bool stays)
{
	AUTO_CLOSE int draft = upper_find(root, DRAFT);
	struct stat attributes;
	bool is_folder = fstat(draft, &attributes) == 0 && S_ISDIR(attributes.st_mode);
	AUTO_LOAN from = borrow(root);
	AUTO_LOAN to = borrow(folder);
	AUTO_LOAN moved = borrow(is_folder ? draft : -1);

	if (stays && linkat(root, DRAFT, root, DRAFT_LINK, 0) < 0)
		return -errno;
	return result_of(renameat(root, stays ? DRAFT_LINK : DRAFT, folder, name));
}

void upper_discard_draft(int root)
{
	AUTO_LOAN loan = borrow(root);

	if (unlinkat(root, DRAFT, 0) < 0 && errno == EISDIR)
		unlinkat(root, DRAFT, AT_REMOVEDIR);
	unlinkat(root, DRAFT_LINK, 0);
}

int upper_add_whiteout(int folder, const char *name)
{
	char whiteout[sizeof(WHITEOUT_PREFIX) + NAME_MAX];

	snprintf(whiteout, sizeof(whiteout), WHITEOUT_PREFIX "%s", name);
	return mknodat(folder, whiteout, S_IFREG | 0644, 0) < 0 && errno != EEXIST ? -errno : 0;
}

int upper_clear_whiteouts(int folder, const char *name)
{
	AUTO_CLOSE int subfolder = upper_find(folder, name);
	AUTO_LOAN loan = borrow(subfolder);
	DIR *stream = subfolder < 0 ? NULL : opendir(io_path(subfolder).text);
	int status = stream ? 0 : -errno;

	for (const struct dirent *entry; stream && status == 0 && (entry = readdir(stream));)
		if (merge_is_whiteout(entry->d_name))
			status = result_of(unlinkat(subfolder, entry->d_name, 0));
	if (stream)
		closedir(stream);
	return status;
}
