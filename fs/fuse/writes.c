/* The requests that change something. Only a mount that the kernel takes for writable gets them. */
#include <fcntl.h>

#include "fs/fuse/server.h"

static void reply_status(fuse_req_t request, int status)
{
	fuse_reply_err(request, -status);
}

/* Gives the descriptor of the new inode, or else has answered. */
static int create(fuse_req_t request, fuse_ino_t parent, const char *name, struct new_file file,
                  struct fuse_entry_param *entry)
{
	struct node folder, made;

	if (!find_node(request, parent, &folder))
		return -1;

	AUTO_CLOSE int fd = dataset_create(dataset_of(request), &folder, name, file, &made);
	int status = fd < 0 ? fd : describe_entry(server_of(request), &made, entry);

	if (status < 0) {
		reply_status(request, status);
		return -1;
	}
	kernel_copy_note_lookup(server_of(request)->kernel_copy, &made, name,
	                        fuse_req_ctx(request)->pid);
	return take_descriptor(&fd);
}

static void make(fuse_req_t request, fuse_ino_t parent, const char *name, struct new_file file)
{
	struct fuse_entry_param entry;
	AUTO_CLOSE int fd = create(request, parent, name, file, &entry);

	if (fd >= 0)
		fuse_reply_entry(request, &entry);
}

void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
               struct fuse_file_info *file)
{
	struct fuse_entry_param entry;
	int fd = create(request, parent, name, (struct new_file){mode, .flags = flags_of(file)},
	                &entry);

	file->fh = fd + 1;
	file->keep_cache = true;
	if (fd >= 0 && fuse_reply_create(request, &entry, file) < 0)
		close(fd);
}

void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
              UNUSED dev_t device)
{
	make(request, parent, name, (struct new_file){.mode = mode});
}

void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
	make(request, parent, name, (struct new_file){.mode = S_IFDIR | mode});
}

void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
	make(request, parent, name, (struct new_file){S_IFLNK, .target = target});
}

void on_link(fuse_req_t request, fuse_ino_t inode, fuse_ino_t parent, const char *name)
{
	struct fuse_entry_param entry;
	struct node file, folder;

	if (!find_node(request, inode, &file) || !find_node(request, parent, &folder))
		return;

	int status = dataset_link(dataset_of(request), &file, &folder, name)
	                     ?: describe_entry(server_of(request), &file, &entry);

	if (status < 0)
		reply_status(request, status);
	else
		fuse_reply_entry(request, &entry);
}

void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	struct node folder;

	if (find_node(request, parent, &folder))
		reply_status(request, dataset_remove(dataset_of(request), &folder, name, false));
}

void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	struct node folder;

	if (find_node(request, parent, &folder))
		reply_status(request, dataset_remove(dataset_of(request), &folder, name, true));
}

void on_rename(fuse_req_t request, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
               const char *new_name, unsigned flags)
{
	struct node folder, new_folder;

	if (find_node(request, parent, &folder) && find_node(request, new_parent, &new_folder))
		reply_status(request, dataset_rename(dataset_of(request), &folder, name,
		                                     &new_folder, new_name, flags));
}

static struct timespec time_of(struct timespec given, int which, int is_given, int is_now)
{
	return which & is_now     ? (struct timespec){0, UTIME_NOW}
	       : which & is_given ? given
	                          : (struct timespec){0, UTIME_OMIT};
}

void on_setattr(fuse_req_t request, fuse_ino_t inode, struct stat *wanted, int which,
                struct fuse_file_info *file)
{
	int writer = descriptor_of(file);
	struct attribute_change change = {
		.has_mode = which & FUSE_SET_ATTR_MODE,
		.has_owner = which & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID),
		.has_size = which & FUSE_SET_ATTR_SIZE,
		.has_times = which & (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME),
		.mode = wanted->st_mode,
		.uid = which & FUSE_SET_ATTR_UID ? wanted->st_uid : (uid_t)-1,
		.gid = which & FUSE_SET_ATTR_GID ? wanted->st_gid : (gid_t)-1,
		.size = wanted->st_size,
		.writer = writer < 0 ? NULL : &writer,
		.times = {time_of(wanted->st_atim, which, FUSE_SET_ATTR_ATIME,
	                          FUSE_SET_ATTR_ATIME_NOW),
	                  time_of(wanted->st_mtim, which, FUSE_SET_ATTR_MTIME,
	                          FUSE_SET_ATTR_MTIME_NOW)},
	};
	struct node node;

	if (!find_node(request, inode, &node))
		return;

	int status = dataset_change(dataset_of(request), &node, change);

	kernel_copy_await_push(server_of(request)->kernel_copy, node.inode);
	if (status < 0)
		reply_status(request, status);
	else
		on_getattr(request, inode, file);
}

void on_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t length, off_t offset,
              struct fuse_file_info *file)
{
	ssize_t written = pwrite(descriptor_of(file), data, length, offset);

	if (written < 0) {
		fuse_reply_err(request, errno);
		return;
	}
	kernel_copy_note_pages(server_of(request)->kernel_copy, inode - ROOT_INODE, offset,
	                       written);
	fuse_reply_write(request, written);
}

void on_fallocate(fuse_req_t request, UNUSED fuse_ino_t inode, int mode, off_t offset, off_t length,
                  struct fuse_file_info *file)
{
	fuse_reply_err(request,
	               fallocate(descriptor_of(file), mode, offset, length) < 0 ? errno : 0);
}

void on_fsyncdir(fuse_req_t request, fuse_ino_t inode, UNUSED int only_data,
                 UNUSED struct fuse_file_info *file)
{
	struct node node;

	if (find_node(request, inode, &node))
		reply_status(request, dataset_sync(dataset_of(request), &node));
}

void on_fsync(fuse_req_t request, fuse_ino_t inode, int only_data, struct fuse_file_info *file)
{
	if (descriptor_of(file) < 0)
		on_fsyncdir(request, inode, only_data, file);
	else
		fuse_reply_err(request, (only_data ? fdatasync : fsync)(descriptor_of(file)) < 0
		                                ? errno
		                                : 0);
}

void on_release(fuse_req_t request, UNUSED fuse_ino_t inode, struct fuse_file_info *file)
{
	cleanup_descriptor(&(int){descriptor_of(file)});
	fuse_reply_err(request, 0);
}

void on_forget(fuse_req_t request, fuse_ino_t inode, UNUSED uint64_t count)
{
	if (dataset_of(request)->changes)
		changes_forget(dataset_of(request)->changes, inode - ROOT_INODE);
	fuse_reply_none(request);
}

/* A read-only mount needs no answer, since the kernel has the only one that matters. */
void on_access(fuse_req_t request, fuse_ino_t inode, int wanted)
{
	struct node node;

	if (!server_of(request)->sees_writes)
		fuse_reply_err(request, ENOSYS);
	else if (find_node(request, inode, &node))
		reply_status(request, dataset_check_access(dataset_of(request), &node, wanted));
}
