/* What programs may change in a dataset, and the refusal if it is read-only. */
#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/io.h"
#include "fs/dataset.h"

/* 0 if the dataset is writable. The first refusal is kept for the report of `run`. */
static int check_writable(struct dataset *dataset, const struct node *node, const char *name)
{
	char path[PATH_MAX];

	if (dataset->changes)
		return 0;
	if (dataset_path(dataset, node, path) < 0)
		return -EROFS;

	bool names_folder = !name || node->number != ROOT_NODE;

	AUTO_LOCK(&dataset->report_lock);
	if (!dataset->refused_count++)
		snprintf(dataset->refused_path, sizeof(dataset->refused_path), "%.255s%s%s",
		         names_folder ? path : "", names_folder && name ? "/" : "", name ?: "");
	return -EROFS;
}

/* What others write would belong to whoever mounted. */
static mode_t safe_mode(const struct dataset *dataset, mode_t mode)
{
	return dataset->options->allow_other && !S_ISDIR(mode) ? mode & ~(S_ISUID | S_ISGID) : mode;
}

static bool overrides_modes(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

	return syscall(SYS_capget, &header, sets) == 0 &&
	       sets->effective & CAP_TO_MASK(CAP_DAC_OVERRIDE);
}

int dataset_check_access(struct dataset *dataset, const struct node *node, int wanted)
{
	struct stat attributes;
	int status = dataset_attributes(dataset, node, &attributes);

	if (status == 0 && wanted & X_OK && !S_ISDIR(node->mode) &&
	    !(attributes.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH)))
		return -EACCES;
	if (status < 0 || !(wanted & W_OK))
		return status;
	if (!dataset->changes)
		return -EROFS;
	return attributes.st_mode & S_IWUSR || overrides_modes() ? 0 : -EACCES;
}

int dataset_open_directly(struct dataset *dataset, const struct node *file, int flags)
{
	bool writes = (flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC;

	if (!writes && !file->is_changed)
		return -ENODATA;

	AUTO_CLOSE int found = !writes ? changes_find(dataset->changes, file)
	                               : check_writable(dataset, file, NULL)
	                                         ?: dataset_check_access(dataset, file, W_OK)
	                                         ?: changes_adopt(dataset->changes, file, flags & O_TRUNC);

	return found < 0 ? found : io_reopen(found, flags & PASSED_OPEN_FLAGS);
}

int dataset_create(struct dataset *dataset, const struct node *folder, const char *name,
                   struct new_file file, struct node *made)
{
	file.mode = safe_mode(dataset, file.mode);
	file.flags &= PASSED_OPEN_FLAGS;
	return check_writable(dataset, folder, name)
	               ?: changes_create(dataset->changes, folder, name, file, made);
}

int dataset_link(struct dataset *dataset, const struct node *file, const struct node *folder,
                 const char *name)
{
	return check_writable(dataset, folder, name)
	               ?: changes_link(dataset->changes, file, folder, name);
}

int dataset_remove(struct dataset *dataset, const struct node *folder, const char *name,
                   bool is_folder)
{
	return check_writable(dataset, folder, name)
	               ?: changes_remove(dataset->changes, folder, name, is_folder);
}

int dataset_rename(struct dataset *dataset, const struct node *folder, const char *name,
                   const struct node *new_folder, const char *new_name, unsigned flags)
{
	return check_writable(dataset, folder, name)
	               ?: flags & ~RENAME_NOREPLACE ? -EINVAL
	                                            : changes_rename(dataset->changes, folder, name,
	                                                             new_folder, new_name, !flags);
}

/* Our files are shown as the settings' owner's. */
static int set_owner(const struct dataset *dataset, int file, uid_t uid, gid_t gid)
{
	uid = uid == dataset->options->uid ? geteuid() : uid;
	gid = gid == dataset->options->gid ? getegid() : gid;
	return fchownat(file, "", uid, gid, AT_EMPTY_PATH) < 0 ? -errno : 0;
}

int dataset_change(struct dataset *dataset, const struct node *node, struct attribute_change change)
{
	AUTO_CLOSE int file = check_writable(dataset, node, NULL)
	                              ?: dataset_check_access(dataset, node, change.has_size && !change.writer ? W_OK : 0)
	                              ?: changes_adopt(dataset->changes, node,
	                                               change.has_size && change.size == 0);
	int status = MIN(file, 0);

	if (status == 0 && change.has_owner)
		status = set_owner(dataset, file, change.uid, change.gid);
	if (status == 0 && change.has_mode)
		status = upper_set_mode(
			file, safe_mode(dataset, (node->mode & S_IFMT) | (change.mode & ALLPERMS)));
	if (status == 0 && change.has_size &&
	    (change.writer ? ftruncate(*change.writer, change.size)
	                   : truncate(io_path(file).text, change.size)) < 0)
		status = -errno;
	if (status == 0 && change.has_times)
		status = upper_set_times(file, change.times);
	return status;
}

int dataset_sync(struct dataset *dataset, const struct node *node)
{
	AUTO_CLOSE int fd = dataset_open_directly(dataset, node, O_RDONLY);

	if (fd < 0)
		return fd == -ENODATA ? 0 : fd;
	return fsync(fd) < 0 ? -errno : 0;
}
