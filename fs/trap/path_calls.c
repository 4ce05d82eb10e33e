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
	bool writes = (flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC;

	if (place->status < 0)
		return flags & O_CREAT && place->lacks_last_name ? -EROFS : place->status;
	if (flags & O_CREAT && flags & O_EXCL)
		return -EEXIST;
	if (flags & O_DIRECTORY && !S_ISDIR(mode))
		return -ENOTDIR;
	if (flags & O_PATH)
		return 0;
	if (S_ISLNK(mode))
		return -ELOOP;
	if (S_ISDIR(mode) && (flags & O_TMPFILE) != O_TMPFILE)
		return writes || flags & O_CREAT ? -EISDIR : 0;
	return writes ? -EROFS : S_ISREG(mode) ? 0 : -EACCES;
}

int64_t serve_open(struct request *request)
{
	struct trap_mount *mount = request->place.mount;
	const struct node *node = &request->place.node;
	int flags = (int)request->rest[0], status = check_open(&request->place, flags);
	bool has_data = status == 0 && S_ISREG(node->mode) && !(flags & O_PATH);

	if (has_data)
		status = dataset_note_open(mount->dataset, node,
		                           (pid_t)request->call->stopped.thread);
	if (status < 0)
		return status;

	AUTO_CLOSE int copy =
		has_data ? copies_open(&mount->copies, request->call, node, false) : -ENOSPC;

	if (copy == -ENOSPC)
		return handle_give(request->call, mount, node, flags & O_CLOEXEC);
	return copy < 0 ? copy : call_give(request->call, copy, -1, flags & O_CLOEXEC);
}

static struct stat attributes_of(const struct place *place)
{
	struct stat attributes = dataset_attributes(place->mount->dataset, &place->node);

	attributes.st_dev = makedev(0, HIGHEST_MINOR - place->mount->id % 1024);
	return attributes;
}

int64_t serve_stat(struct request *request)
{
	struct stat attributes = attributes_of(&request->place);

	return request->place.status
	               ?: call_write(request->call, request->rest[0], &attributes,
	                             sizeof(attributes));
}

int64_t serve_statx(struct request *request)
{
	struct stat old = attributes_of(&request->place);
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
		.stx_atime = {old.st_atim.tv_sec, old.st_atim.tv_nsec},
		.stx_ctime = {old.st_ctim.tv_sec, old.st_ctim.tv_nsec},
		.stx_mtime = {old.st_mtim.tv_sec, old.st_mtim.tv_nsec},
		.stx_dev_minor = minor(old.st_dev),
	};

	return request->place.status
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
		.f_files = totals.f_files,
		.f_namelen = (long)totals.f_namemax,
		.f_flags = STATFS_FLAGS_ARE_VALID | ST_RDONLY | ST_NOSUID | ST_NODEV | ST_NOEXEC,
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
	return wanted & W_OK ? -EROFS : 0;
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

int64_t refuse_removal(struct request *request)
{
	return request->place.lacks_last_name ? -EROFS : request->place.status ?: -EROFS;
}

int64_t refuse_new(struct request *request)
{
	return request->place.status == 0 ? -EEXIST : refuse_removal(request);
}

int64_t refuse_change(struct request *request)
{
	return request->place.status ?: -EROFS;
}

int64_t refuse_rename(struct request *request)
{
	if (request->place.mount && request->place.status < 0)
		return request->place.status;
	return request->place.mount == request->second_place.mount ? -EROFS : -EXDEV;
}
