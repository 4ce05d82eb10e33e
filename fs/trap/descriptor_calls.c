/* The calls on a handle. The kernel serves the same on a copy. */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/size.h"
#include "fs/trap/call_table.h"

#define MAX_LISTING_BYTES (64 * KIB)
#define MAX_TRANSFER_BYTES 0x7ffff000 /* as in Linux */

/* The handle of a file that has changed since is exchanged here for the real file. */
static bool is_handle(const struct request *request)
{
	const struct place *place = &request->place;

	if (place->kind != DESCRIPTOR_HANDLE || place->status < 0)
		return false;
	if (!place->node.is_changed || !S_ISREG(place->node.mode))
		return true;
	handle_replace(request->call, place->fd,
	               dataset_open_directly(place->mount->dataset, &place->node, O_RDONLY));
	return false;
}

struct listing {
	uint64_t position;
	size_t used, capacity;
	bool is_full;
	char *buffer;
};

static bool add_entry(void *context, const struct node *node, const char *name, uint64_t next)
{
	struct listing *listing = context;
	const size_t head_bytes = offsetof(struct dirent64, d_name);
	size_t length = ROUND_UP(head_bytes + strlen(name) + 1, 8);
	char *entry = listing->buffer + listing->used;
	struct dirent64 head;

	listing->is_full = length > listing->capacity - listing->used;
	if (listing->is_full)
		return false;
	head.d_ino = inode_number(node->inode);
	head.d_off = (off_t)(listing->position = next);
	head.d_reclen = length;
	head.d_type = IFTODT(node->mode);
	strncpy(mempcpy(entry, &head, head_bytes), name, length - head_bytes);
	listing->used += length;
	return true;
}

int64_t serve_listing(struct request *request)
{
	const struct place *place = &request->place;
	struct listing listing = {.capacity = MIN((unsigned)request->rest[1], MAX_LISTING_BYTES)};
	AUTO_FREE char *buffer = listing.buffer = malloc(MAX_LISTING_BYTES);
	int status = place->status ?: !S_ISDIR(place->node.mode) ? -ENOTDIR : !buffer ? -ENOMEM : 0;

	if (status == 0 && !is_handle(request))
		status = handle_stand_in(request->call, place->fd, place->mount, &place->node);

	AUTO_CLOSE int locked = status ?: handle_lock(request->call, place->fd, &listing.position);

	if (locked < 0)
		return locked;
	status = dataset_list(place->mount->dataset, &place->node, listing.position, add_entry,
	                      &listing);
	if (listing.used == 0)
		return listing.is_full ? -EINVAL : status;
	status = call_write(request->call, request->rest[0], buffer, listing.used);
	return handle_answer(request->call, locked, status ?: (int64_t)listing.used,
	                     listing.position);
}

struct destination {
	struct call *call;
	uint64_t address;
};

static int write_to_caller(void *context, const struct iovec *parts, int count, size_t length)
{
	struct destination *to = context;

	to->address += length;
	return call_write_parts(to->call, to->address - length, parts, count);
}

/* An iovec in the caller's memory. */
struct area {
	uint64_t address, length;
};

static int64_t read_at(struct request *request, const struct area *areas, size_t count,
                       uint64_t offset)
{
	const struct place *place = &request->place;
	uint64_t done = 0;

	if (!S_ISREG(place->node.mode))
		return S_ISDIR(place->node.mode) ? -EISDIR : -EBADF;
	if (offset > INT64_MAX)
		return -EINVAL;
	for (const struct area *area = areas; area < areas + count; area++) {
		struct destination to = {request->call, area->address};
		int64_t length =
			mount_read(place->mount, request->call, &place->node, offset + done,
		                   MIN(area->length, MAX_TRANSFER_BYTES - done),
		                   (struct read_sink){write_to_caller, &to, false});

		if (length < 0)
			return length;
		done += length;
	}
	return (int64_t)done;
}

static int64_t read_on(struct request *request, const struct area *areas, size_t count)
{
	uint64_t position;
	AUTO_CLOSE int locked = handle_lock(request->call, request->place.fd, &position);
	int64_t length = locked < 0 ? locked : read_at(request, areas, count, position);

	return handle_answer(request->call, locked, length, position + length);
}

int64_t serve_read(struct request *request)
{
	struct area area = {request->rest[0], request->rest[1]};

	return is_handle(request) ? read_on(request, &area, 1) : CALL_CONTINUE;
}

int64_t serve_pread(struct request *request)
{
	struct area area = {request->rest[0], request->rest[1]};

	return is_handle(request) ? read_at(request, &area, 1, request->rest[2]) : CALL_CONTINUE;
}

static int64_t read_vector(struct request *request, bool has_offset)
{
	struct area areas[IOV_MAX];
	size_t count = request->rest[1];

	if (!is_handle(request))
		return CALL_CONTINUE;
	if (count > ARRAY_SIZE(areas))
		return -EINVAL;

	int status = call_read(request->call, request->rest[0], areas, count * sizeof(*areas));

	if (status < 0)
		return status;
	return has_offset ? read_at(request, areas, count, request->rest[2])
	                  : read_on(request, areas, count);
}

int64_t serve_readv(struct request *request)
{
	return read_vector(request, false);
}

int64_t serve_preadv(struct request *request)
{
	return read_vector(request, request->rest[2] != UINT64_MAX);
}

static int64_t find_position(int64_t offset, int whence, int64_t position, int64_t size)
{
	if (whence == SEEK_DATA || whence == SEEK_HOLE)
		return offset < 0 || offset >= size ? -ENXIO : whence == SEEK_DATA ? offset : size;
	if (whence < SEEK_SET || whence > SEEK_END ||
	    __builtin_add_overflow(offset,
	                           whence == SEEK_CUR   ? position
	                           : whence == SEEK_END ? size
	                                                : 0,
	                           &position))
		return -EINVAL;
	return position < 0 ? -EINVAL : position;
}

int64_t serve_seek(struct request *request)
{
	uint64_t position;

	if (!is_handle(request))
		return CALL_CONTINUE;

	AUTO_CLOSE int locked = handle_lock(request->call, request->place.fd, &position);
	int64_t result =
		locked < 0 ? locked
			   : find_position((int64_t)request->rest[0], (int)request->rest[1],
	                                   (int64_t)position, (int64_t)request->place.node.size);

	return result == (int64_t)position ? result
	                                   : handle_answer(request->call, locked, result, result);
}

/* For what only the kernel can do with a file. */
static int64_t continue_with_copy(struct request *request, const char *action)
{
	const struct place *place = &request->place;
	struct trap_mount *mount = place->mount;
	int status = handle_replace(request->call, place->fd,
	                            copies_open(&mount->copies, request->call, &place->node, true));
	char path[PATH_MAX];

	if (status != -ENODATA)
		return status == 0 || status == -EBADF ? CALL_CONTINUE : status;
	if (skeleton_path(mount->folder, mount->dataset, &place->node, path) == 0)
		log_error(
			"cannot %s %s: without FUSE that takes a copy of its %s, and the budget has no "
			"room; read it instead, or raise the setting memory",
			action, path, size_format(place->node.size).text);
	return -ENOMEM;
}

int64_t serve_map(struct request *request)
{
	if (!is_handle(request) || request->call->stopped.data.args[3] & MAP_ANONYMOUS)
		return CALL_CONTINUE;
	return S_ISREG(request->place.node.mode) ? continue_with_copy(request, "map") : -ENODEV;
}

int64_t serve_dup(struct request *request)
{
	return is_handle(request) ? handle_duplicate(request->call, request->place.fd, 0, false)
	                          : CALL_CONTINUE;
}

int64_t serve_dup_to(struct request *request)
{
	int number = (int)request->rest[0];

	if (!is_handle(request) || !S_ISREG(request->place.node.mode) || number == STDIN_FILENO ||
	    handle_may_have(number))
		return CALL_CONTINUE;
	return continue_with_copy(request, "renumber the descriptor of");
}

/* A handle's lock keeps nobody out, which matters only where somebody can write. */
int64_t serve_lock(struct request *request)
{
	if (!is_handle(request))
		return CALL_CONTINUE;
	return request->place.mount->dataset->changes && request->rest[0] & LOCK_EX ? -ENOLCK : 0;
}

int64_t serve_sync(struct request *request)
{
	const struct place *place = &request->place;

	if (!is_handle(request))
		return CALL_CONTINUE;
	thread_may_wait();
	return place->status ?: dataset_sync(place->mount->dataset, &place->node);
}

int64_t serve_fcntl(struct request *request)
{
	int command = is_handle(request) ? (int)request->rest[0] : -1;

	if (command == F_DUPFD || command == F_DUPFD_CLOEXEC)
		return handle_duplicate(request->call, request->place.fd, (int)request->rest[1],
		                        command == F_DUPFD_CLOEXEC);
	if (command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK ||
	    command == F_OFD_SETLKW)
		return 0;
	return command == F_GETFL ? O_RDONLY : CALL_CONTINUE;
}

/* As from a file system that cannot do that. Callers then read and write. */
int64_t refuse_transfer(struct request *request)
{
	return is_handle(request) ? -EINVAL : CALL_CONTINUE;
}

int64_t serve_control(struct request *request)
{
	const struct place *place = &request->place;
	const size_t head_bytes = offsetof(struct control_message, payload);
	pid_t thread = (pid_t)request->call->stopped.thread;
	uint64_t address = request->rest[1], handle = 0;
	struct control_message message = {0};
	int status = place->status ?: call_read(request->call, address, &message, sizeof(message));

	if (status < 0)
		return status;
	thread_may_wait();
	if (message.command == CONTROL_DRY_RUN && S_ISDIR(place->node.mode))
		handle = mount_folder_handle(thread, place->fd);
	status = mount_control(place->mount, &message, place->node.number, handle, thread)
	                 ?: call_write(request->call, address, &message,
	                               head_bytes + message.length);
	/* The reply has taken the place of the request, so the call must not be repeated. */
	call_answer_surely(request->call, status);
	return CALL_ANSWERED;
}
