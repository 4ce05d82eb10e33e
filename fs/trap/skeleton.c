#include "fs/trap/skeleton.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "base/log.h"

/* The marks, which nobody else would give. */
#define FOLDER_MODE (S_ISVTX | S_IWUSR | S_IXUSR)
#define LINK_TIME 7531357
#define OPEN_ATTEMPTS 100

/* Only then is it worth searching the folders that were there before us. */
static atomic_bool has_used_others_folder;

static bool is_marked(int folder, const char *name, struct stat *attributes)
{
	if (fstatat(folder, name, attributes, AT_SYMLINK_NOFOLLOW) < 0 ||
	    attributes->st_uid != geteuid())
		return false;
	if (S_ISLNK(attributes->st_mode))
		return attributes->st_mtime == LINK_TIME;
	return (attributes->st_mode & ~(S_IRUSR | S_ISGID)) == (S_IFDIR | FOLDER_MODE);
}

/* Makes one of ours readable for a moment. Another thread or run may end that moment early. */
static int open_folder(int parent, const char *name)
{
	const int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
	struct stat attributes;
	int fd = openat(parent, name, flags);

	for (int i = 0;
	     fd < 0 && errno == EACCES && i < OPEN_ATTEMPTS && is_marked(parent, name, &attributes);
	     i++) {
		fchmodat(parent, name, FOLDER_MODE | S_IRUSR, 0);
		fd = openat(parent, name, flags);
		fchmodat(parent, name, FOLDER_MODE, 0);
	}
	return fd < 0 ? -errno : fd;
}

int skeleton_open(const char *folder, char root[PATH_MAX], struct error *error)
{
	for (int attempt = 1;; attempt++) {
		struct stat attributes;

		if (mkdir(folder, FOLDER_MODE) < 0 && errno != EEXIST)
			return error_set(error, -errno, "cannot make the folder %s", folder);

		int status = mount_resolve(folder, root, error);
		AUTO_CLOSE int lock = status < 0 ? status : open_folder(AT_FDCWD, root);

		if (status == 0 && !root[1])
			return error_say(error, -EINVAL, "cannot serve a dataset at /");
		flock(lock, LOCK_SH);
		if (lock >= 0 && fstat(lock, &attributes) == 0 && attributes.st_nlink > 0)
			return take_descriptor(&lock);
		/* Otherwise the last of the earlier runs has just removed it. */
		if ((lock < 0 && lock != -ENOENT) || attempt == OPEN_ATTEMPTS)
			return error_set(error, MIN(lock, -ENOENT), "cannot use the folder %s",
			                 folder);
	}
}

/* Closes @fd. */
static void remove_marked(int fd)
{
	DIR *folder = fdopendir(fd);
	struct stat attributes;

	if (!folder) {
		close(fd);
		return;
	}
	for (const struct dirent *entry; (entry = readdir(folder));) {
		const char *name = entry->d_name;

		if (entry->d_type == DT_REG || !index_name_is_valid(name, strlen(name)))
			continue;
		if (is_marked(fd, name, &attributes) || has_used_others_folder)
			remove_marked(open_folder(fd, name));
		if (is_marked(fd, name, &attributes))
			unlinkat(fd, name, S_ISDIR(attributes.st_mode) ? AT_REMOVEDIR : 0);
	}
	closedir(folder);
}

void skeleton_close(int lock, const char *root)
{
	if (flock(lock, LOCK_EX | LOCK_NB) == 0) {
		remove_marked(open_folder(AT_FDCWD, root));
		if (is_marked(AT_FDCWD, root, &(struct stat){0}))
			rmdir(root);
	}
	close(lock);
}

int skeleton_path(const char *root, struct dataset *dataset, const struct node *node,
                  char path[PATH_MAX])
{
	char inner[PATH_MAX];
	int status = dataset_path(dataset, node, inner);
	bool is_root = node->number == ROOT_NODE;

	if (status == 0 && snprintf(path, PATH_MAX, "%s%s%s", root, is_root ? "" : "/",
	                            is_root ? "" : inner) >= PATH_MAX)
		return -ENAMETOOLONG;
	return status;
}

static int make_link(struct dataset *dataset, const struct node *link, const char *path)
{
	char target[MAX_TARGET_BYTES + 1], present[MAX_TARGET_BYTES + 1] = "";
	int status = dataset_target(dataset, link, target);

	if (status < 0)
		return status;
	if (readlink(path, present, MAX_TARGET_BYTES) > 0 && strcmp(present, target) != 0 &&
	    is_marked(AT_FDCWD, path, &(struct stat){0}))
		unlink(path);
	if (symlink(target, path) == 0) {
		utimensat(AT_FDCWD, path, (struct timespec[]){{0, 0}, {LINK_TIME, 0}},
		          AT_SYMLINK_NOFOLLOW);
		return 0;
	}
	status = -errno;
	memset(present, 0, sizeof(present));
	return readlink(path, present, MAX_TARGET_BYTES) > 0 && strcmp(present, target) == 0
	               ? 0
	               : status;
}

static int make_folder(const char *path)
{
	struct stat present = {0};
	int status = mkdir(path, FOLDER_MODE) < 0 ? -errno : 0;

	if (!is_marked(AT_FDCWD, path, &present))
		has_used_others_folder = true;
	return S_ISDIR(present.st_mode) ? 0 : status;
}

int skeleton_add(const char *root, struct dataset *dataset, const struct node *node)
{
	char path[PATH_MAX];
	struct node parent;

	if (node->number == ROOT_NODE)
		return 0;

	int status = dataset_node(dataset, node->parent, &parent)
	                     ?: skeleton_add(root, dataset, &parent);

	if (status == 0)
		status = skeleton_path(root, dataset, node, path);
	if (status < 0)
		return status;
	status = S_ISDIR(node->mode) ? make_folder(path) : make_link(dataset, node, path);
	if (status < 0)
		log_error(
			"cannot make %s, to let the job through it: %s; name a new folder for the dataset",
			path, strerror(-status));
	return status;
}

int skeleton_open_folder(const char *root, struct dataset *dataset, const struct node *folder)
{
	char path[PATH_MAX];

	return skeleton_path(root, dataset, folder, path) ?: open_folder(AT_FDCWD, path);
}
