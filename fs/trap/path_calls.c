/* The calls that take a path into a dataset, and their kin that take a descriptor in its place. */
#include <fcntl.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include "base/log.h"
#include "fs/trap/call_table.h"

/* The kernel gives out the numbers of mounts that have no device from the other end. */
#define HIGHEST_MINOR 0xfffff
#define STATFS_FLAGS_ARE_VALID 0x20

static int check_open(const struct place *place, int flags)
{
	mode_t mode = place->node.mode;

	if (place->status < 0)
		return place->status;
	if (flags & O_CREAT && flags & O_EXCL)
		return -EEXIST;
	if (flags & O_DIRECTORY && !S_ISDIR(mode))
		return -ENOTDIR;
	if (flags & O_PATH || S_ISREG(mode))
		return 0;
	if ((flags & O_TMPFILE) == O_TMPFILE)
		return place->mount->dataset->changes ? -EOPNOTSUPP : -EROFS;
	if (S_ISDIR(mode))
		return flags & (O_ACCMODE | O_TRUNC | O_CREAT) ? -EISDIR : 0;
	return S_ISLNK(mode) ? -ELOOP : -EACCES;
}

/* Gives -ENODATA where only a handle will do. */
static int open_file(struct request *request, int flags)
{
	struct trap_mount *mount = request->place.mount;
	const struct node *file = &request->place.node;
	int fd = dataset_open_directly(mount->dataset, file, flags);

	if (fd != -ENODATA)
		return fd;
	return dataset_note_open(mount->dataset, file, (pid_t)request->call->stopped.thread)
	               ?: copies_open(&mount->copies, request->call, file, false);
}

static int64_t open_place(struct request *request, int flags, mode_t mode)
{
	struct place *place = &request->place;
	AUTO_CLOSE int fd =
		flags & O_CREAT && place->lacks_last_name
			? create_at_place(request, (struct new_file){S_IFREG | (mode & ALLPERMS),
	                                                             .flags = flags})
			: -EEXIST;

	/* Another may have made it just now. */
	if (fd == -EEXIST && flags & O_CREAT && place->lacks_last_name)
		place->status = dataset_lookup(place->mount->dataset, &place->folder, place->name,
		                               &place->node);
	if (fd == -EEXIST)
		fd = check_open(place, flags)
		             ?: S_ISREG(place->node.mode) && !(flags & O_PATH)
		                ? open_file(request, flags)
		                : -ENODATA;
	if (fd == -ENODATA)
		return handle_give(request->call, place->mount, &place->node, flags & O_CLOEXEC);
	return fd < 0 ? fd : call_give(request->call, fd, -1, flags & O_CLOEXEC);
}

int64_t serve_open(struct request *request)
{
	return open_place(request, (int)request->rest[0], request->rest[1]);
}

int64_t serve_creat(struct request *request)
{
	return open_place(request, O_WRONLY | O_CREAT | O_TRUNC, request->rest[0]);
}

/* A changed file is given out as it really is, and its path must say the same as its descriptor. */
static int find_attributes(const struct place *place, struct stat *attributes)
{
	struct dataset *dataset = place->mount->dataset;

	if (place->status < 0)
		return place->status;
	if (place->node.is_changed && S_ISREG(place->node.mode))
		return changes_stat(dataset->changes, &place->node, attributes);

	int status = dataset_attributes(dataset, &place->node, attributes);

	attributes->st_dev = makedev(0, HIGHEST_MINOR - place->mount->id % 1024);
	return status;
}

int64_t serve_stat(struct request *request)
{
	struct stat attributes;

	return find_attributes(&request->place, &attributes)
	               ?: call_write(request->call, request->rest[0], &attributes,
	                             sizeof(attributes));
}

int64_t serve_statx(struct request *request)
{
	struct stat old = {0};
	int status = find_attributes(&request->place, &old);
	struct statx attributes = {
		.stx_mask = STATX_BASIC_STATS,
		.stx_blksize = old.st_blksize,
		.stx_nlink = old.st_nlink,
		.stx_uid = old.st_uid,
		.stx_gid = old.st_gid,
		.stx_mode = old.st_mode,
		.stx_ino = old.st_ino,
		.stx_size = old.st_size,
		.stx_blocks = old.st_blocks,
		.stx_atime = {.tv_sec = old.st_atim.tv_sec, .tv_nsec = old.st_atim.tv_nsec},
		.stx_ctime = {.tv_sec = old.st_ctim.tv_sec, .tv_nsec = old.st_ctim.tv_nsec},
		.stx_mtime = {.tv_sec = old.st_mtim.tv_sec, .tv_nsec = old.st_mtim.tv_nsec},
		.stx_dev_major = major(old.st_dev),
		.stx_dev_minor = minor(old.st_dev),
	};

	return status
	               ?: call_write(request->call, request->rest[2], &attributes,
	                             sizeof(attributes));
}

int64_t serve_statfs(struct request *request)
{
	struct statvfs totals = dataset_totals(request->place.mount->dataset);
	struct statfs reply = {
		.f_type = FILE_SYSTEM_TYPE,
		.f_bsize = (long)totals.f_bsize,
		.f_frsize = (long)totals.f_frsize,
		.f_blocks = totals.f_blocks,
		.f_bfree = totals.f_bfree,
		.f_bavail = totals.f_bavail,
		.f_files = totals.f_files,
		.f_ffree = totals.f_ffree,
		.f_namelen = (long)totals.f_namemax,
		.f_flags = STATFS_FLAGS_ARE_VALID |
	                   (request->place.mount->dataset->changes ? 0 : ST_RDONLY) | ST_NOSUID |
	                   ST_NODEV | ST_NOEXEC,
	};

	return request->place.status
	               ?: call_write(request->call, request->rest[0], &reply, sizeof(reply));
}

int64_t serve_access(struct request *request)
{
	uint64_t wanted = request->rest[0];

	if (request->place.status < 0)
		return request->place.status;
	if (wanted & X_OK && !S_ISDIR(request->place.node.mode))
		return -EACCES;
	return dataset_check_access(request->place.mount->dataset, &request->place.node,
	                            (int)wanted);
}

int64_t serve_readlink(struct request *request)
{
	const struct place *place = &request->place;
	struct trap_mount *mount = place->mount;
	int capacity = (int)request->rest[1], status = capacity > 0 ? place->status : -EINVAL;
	char target[PATH_MAX];

	if (status == 0)
		status =
			place->is_link_in_proc
				? skeleton_path(mount->folder, mount->dataset, &place->node, target)
				: dataset_target(mount->dataset, &place->node, target);
	if (status < 0)
		return status;

	int length = MIN((int)strlen(target), capacity);

	return call_write(request->call, request->rest[0], target, length) ?: length;
}

int64_t serve_chdir(struct request *request)
{
	return request->place.status
	               ?: S_ISDIR(request->place.node.mode) ? CALL_CONTINUE
	                                                    : -ENOTDIR;
}

int64_t serve_exec(struct request *request)
{
	if (request->place.status == 0 && S_ISREG(request->place.node.mode))
		log_error("without FUSE, no program in %s can be run; copy it out first",
		          request->place.mount->folder);
	return request->place.status ?: -EACCES;
}

int64_t refuse_xattr(struct request *request)
{
	return request->place.status ?: -EOPNOTSUPP;
}

/* The C library and other callers then use an older call. */
int64_t refuse_unknown(UNUSED struct request *request)
{
	return -ENOSYS;
}
