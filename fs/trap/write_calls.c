/* The calls that change something. The job writes to the real file in the folder for changes. */
#include <fcntl.h>

#include "fs/process.h"
#include "fs/trap/call_table.h"

/* 0 if the place is a name in a folder, whether or not that is taken. */
static int check_name(const struct place *place)
{
	thread_may_wait();
	if (place->status < 0 && !place->lacks_last_name)
		return place->status;
	if (place->is_past_link)
		return -ENOTDIR;
	return place->name[0] ? 0 : -EBUSY;
}

int create_at_place(struct request *request, struct new_file file)
{
	const struct place *place = &request->place;

	file.mode &= ~process_umask((pid_t)request->call->stopped.thread);
	if (place->status == 0 || (place->is_past_link && S_ISDIR(file.mode)))
		return -EEXIST;
	if (place->lacks_last_name && place->ends_in_slash && !S_ISDIR(file.mode))
		return S_ISREG(file.mode) ? -EISDIR : -ENOENT;
	return check_name(place)
	               ?: dataset_create(place->mount->dataset, &place->folder, place->name, file,
	                                 &(struct node){0});
}

/* To repeat such a call would give another result. */
static int64_t answer(struct request *request, int status)
{
	call_answer_surely(request->call, MIN(status, 0));
	return CALL_ANSWERED;
}

static int64_t make(struct request *request, struct new_file file)
{
	AUTO_CLOSE int fd = create_at_place(request, file);

	return answer(request, fd);
}

int64_t serve_mkdir(struct request *request)
{
	return make(request, (struct new_file){.mode = S_IFDIR | (request->rest[0] & ALLPERMS)});
}

int64_t serve_symlink(struct request *request)
{
	char target[PATH_MAX];

	return call_read_path(request->call, request->call->stopped.data.args[0], target)
	               ?: make(request, (struct new_file){S_IFLNK, .target = target});
}

static int64_t remove_place(struct request *request, bool is_folder)
{
	const struct place *place = &request->place;

	return answer(request, check_name(place)
	                               ?: dataset_remove(place->mount->dataset, &place->folder,
	                                                 place->name, is_folder));
}

int64_t serve_unlink(struct request *request)
{
	return remove_place(request, request->call->stopped.data.nr == SYS_unlinkat &&
	                                     request->rest[0] & AT_REMOVEDIR);
}

int64_t serve_rmdir(struct request *request)
{
	return remove_place(request, true);
}

static int check_pair(struct request *request)
{
	if (request->place.mount && request->place.status < 0)
		return request->place.status;
	return request->place.mount == request->second_place.mount
	               ? check_name(&request->second_place)
	               : -EXDEV;
}

int64_t serve_rename(struct request *request)
{
	const struct place *from = &request->place, *to = &request->second_place;
	unsigned flags = request->call->stopped.data.nr == SYS_renameat2 ? request->rest[0] : 0;
	int slash_status = to->ends_in_slash && !S_ISDIR(from->node.mode) ? -ENOTDIR : 0;

	return answer(request, check_pair(request) ?: check_name(from) ?: slash_status
	                               ?: dataset_rename(from->mount->dataset, &from->folder, from->name, &to->folder, to->name, flags));
}

int64_t serve_link(struct request *request)
{
	const struct place *from = &request->place, *to = &request->second_place;
	int slash_status = to->ends_in_slash && to->lacks_last_name ? -ENOENT : 0;

	return answer(request, check_pair(request) ?: slash_status
	                               ?: dataset_link(from->mount->dataset, &from->node,
	                                               &to->folder, to->name));
}

static int64_t change(struct request *request, struct attribute_change change)
{
	thread_may_wait();
	return request->place.status
	               ?: dataset_change(request->place.mount->dataset, &request->place.node,
	                                 change);
}

int64_t serve_truncate(struct request *request)
{
	return change(request,
	              (struct attribute_change){.has_size = true, .size = (off_t)request->rest[0]});
}

int64_t serve_chmod(struct request *request)
{
	return change(request,
	              (struct attribute_change){.has_mode = true, .mode = request->rest[0]});
}

int64_t serve_chown(struct request *request)
{
	return change(request, (struct attribute_change){.has_owner = true,
	                                                 .uid = request->rest[0],
	                                                 .gid = request->rest[1]});
}

int64_t serve_utimens(struct request *request)
{
	struct attribute_change times = {.has_times = true,
	                                 .times = {{0, UTIME_NOW}, {0, UTIME_NOW}}};
	int status = request->rest[0] ? call_read(request->call, request->rest[0], times.times,
	                                          sizeof(times.times))
	                              : 0;

	return status ?: change(request, times);
}

int64_t refuse_change(struct request *request)
{
	const struct place *place = &request->place;

	if (place->status < 0 && !place->lacks_last_name)
		return place->status;
	return place->mount->dataset->changes ? -EOPNOTSUPP : -EROFS;
}
