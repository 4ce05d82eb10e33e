#include "fs/trap/mounts.h"

#include <string.h>
#include <sys/socket.h>

#include "base/path_list.h"
#include "base/thread.h"
#include "fs/process.h"
#include "fs/trap/trap.h"

#define DESCRIPTOR_BITS 24

/* Adding a mount can take minutes, and `lock` is needed for every call. */
static pthread_mutex_t adding_lock = PTHREAD_MUTEX_INITIALIZER, lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct mount_set served;
static int open_count; /* those, and the ones that are being closed */

void mounts_hold(struct mount_set *set)
{
	AUTO_LOCK(&lock);
	set->count = served.count;
	for (size_t i = 0; i < served.count; i++)
		(set->items[i] = served.items[i])->users++;
}

void mounts_release(const struct mount_set *set)
{
	AUTO_LOCK(&lock);
	for (size_t i = 0; i < set->count; i++)
		if (--set->items[i]->users == 0 && set->items[i]->owners == 0)
			pthread_cond_broadcast(&changed);
}

struct delivery {
	struct dataset *dataset;
	struct call *call;
	const struct cache_read *read;
	struct read_sink sink;
	int status;
};

static void deliver(void *context, const struct iovec *parts, int count)
{
	struct delivery *delivery = context;

	delivery->status =
		delivery->sink.take(delivery->sink.context, parts, count, delivery->read->length);
}

static bool is_abandoned(void *context)
{
	const struct delivery *delivery = context;

	return delivery->dataset->is_stopping || !call_is_waiting(delivery->call);
}

int64_t mount_read(struct trap_mount *mount, struct call *call, const struct node *file,
                   uint64_t offset, uint64_t length, struct read_sink sink)
{
	struct delivery delivery = {mount->dataset, call, .sink = sink};
	struct cache_read read = {
		.file = file,
		.reader = process_identify((pid_t)call->stopped.thread),
		.is_cached = sink.keeps_them,
		.context = &delivery,
		.deliver = deliver,
		.is_abandoned = is_abandoned,
	};

	delivery.read = &read;
	length = MIN(length, file->size - MIN(offset, file->size));
	call_will_copy(call, length);
	for (read.offset = offset; read.offset < offset + length; read.offset += read.length) {
		read.length = MIN(offset + length - read.offset, MAX_READ_BYTES);

		int status = dataset_read(mount->dataset, &read) ?: delivery.status;

		if (status < 0)
			return status;
	}
	return (int64_t)length;
}

int mount_control(struct trap_mount *mount, struct control_message *message, uint32_t node,
                  uint64_t handle, pid_t thread)
{
	struct requester sender = process_identify(thread);
	struct control_origin origin = {
		node, handle, {sender.process, sender.parent, 0}, mount->copies.bytes};

	return dataset_control(mount->dataset, message, &origin);
}

uint64_t mount_folder_handle(pid_t thread, int fd)
{
	struct call call = {.stopped.thread = thread};
	struct stat attributes;

	if (stat(call_descriptor(&call, fd).text, &attributes) < 0)
		return 0;
	return (uint64_t)attributes.st_ino << DESCRIPTOR_BITS | (unsigned)fd;
}

static bool has_folder_open(const struct dry_run *run)
{
	int fd = (int)(run->handle % (1 << DESCRIPTOR_BITS));

	return mount_folder_handle((pid_t)run->process, fd) == run->handle;
}

/* Someone outside the job. It holds no mount between its messages, so none has to wait for it. */
struct outsider {
	int socket;
	pid_t process;
	uint32_t mount_id;
	struct node node;
	bool has_node;
};

static int answer_outsider(struct outsider *outsider, struct trap_mount *mount,
                           struct control_message *message)
{
	char *path = (char *)message;

	if (outsider->has_node)
		return mount_control(mount, message, outsider->node.number, 0, outsider->process);
	path[PATH_MAX - 1] = '\0';
	return index_resolve(mount->dataset->image->index, path, &outsider->node);
}

static void *serve_outsider(void *argument)
{
	AUTO_FREE struct outsider *outsider = argument;
	AUTO_CLOSE int socket = outsider->socket;
	struct control_message message = {0};
	struct mount_set mounts;

	while (recv(socket, &message, sizeof(message), 0) > 0) {
		int status = -ENOTCONN;

		mounts_hold(&mounts);
		for (size_t i = 0; i < mounts.count; i++)
			if (mounts.items[i]->id == outsider->mount_id)
				status = answer_outsider(outsider, mounts.items[i], &message);
		mounts_release(&mounts);
		send(socket, &status, sizeof(status), MSG_NOSIGNAL);
		if (status == 0 && outsider->has_node)
			send(socket, &message, sizeof(message), MSG_NOSIGNAL);
		outsider->has_node |= status == 0;
	}
	return NULL;
}

static void *admit_outsiders(void *argument)
{
	const struct trap_mount *mount = argument;

	for (int socket;
	     (socket = accept4(mount->socket, NULL, NULL, SOCK_CLOEXEC)) >= 0 || errno != EINVAL;) {
		if (socket < 0) {
			sleep(1);
			continue;
		}

		struct outsider *outsider = malloc(sizeof(*outsider));
		pthread_t thread;

		if (outsider)
			*outsider = (struct outsider){socket, control_peer(socket),
			                              .mount_id = mount->id};
		if (outsider && outsider->process >= 0 &&
		    thread_start(&thread, "outsider", serve_outsider, outsider) == 0) {
			pthread_detach(thread);
		} else {
			free(outsider);
			close(socket);
		}
	}
	return NULL;
}

/* Of several runs on one folder, only the first gets the name. */
static void open_socket(struct trap_mount *mount)
{
	struct sockaddr_un address;

	mount->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (!control_address(mount->folder, &address) ||
	    bind(mount->socket, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(mount->socket, SOMAXCONN) < 0 ||
	    thread_start(&mount->socket_thread, "outsiders", admit_outsiders, mount) < 0)
		close(take_descriptor(&mount->socket));
}

static void close_mount(struct trap_mount *mount)
{
	if (!mount)
		return;
	if (mount->socket >= 0) {
		shutdown(mount->socket, SHUT_RDWR);
		pthread_join(mount->socket_thread, NULL);
		close(mount->socket);
	}
	if (mount->copies.mount) {
		dataset_stop(mount->dataset);
		copies_stop(&mount->copies);
	}
	if (mount->skeleton_lock >= 0)
		skeleton_close(mount->skeleton_lock, mount->folder);
	dataset_close(mount->dataset);
	free(mount->location);
	free(mount);
}
DEFINE_AUTO(trap_mount, close_mount);

static void count_open(int change)
{
	AUTO_LOCK(&lock);
	open_count += change;
	pthread_cond_broadcast(&changed);
}

/* Gives 0 if it has joined a mount at @folder, and 1 if there is none. */
static int join(const char *location, const char *folder, const struct source_options *source,
                struct trap_mount **out, struct error *error)
{
	AUTO_FREE char *path = realpath(folder, NULL);

	AUTO_LOCK(&lock);
	for (size_t i = 0; path && i < served.count; i++) {
		struct trap_mount *mount = served.items[i];

		if (strcmp(mount->folder, path) != 0)
			continue;

		const struct source_options *own = &mount->dataset->options->source;

		if (strcmp(mount->location, location) != 0 ||
		    strcmp(own->layers ?: "", source->layers ?: "") != 0 ||
		    strcmp(own->changes ?: "", source->changes ?: "") != 0)
			return error_say(error, -EBUSY,
			                 "%s already shows another image, %s; name another folder",
			                 folder, store_name(mount->dataset->image->store));
		(*out = mount)->owners++;
		return 0;
	}
	if (served.count == MAX_TRAP_MOUNTS)
		return error_say(error, -EMFILE, "without FUSE, a job can have %d datasets",
		                 MAX_TRAP_MOUNTS);
	return 1;
}

static int check_apart(const char *folder, struct error *error)
{
	AUTO_LOCK(&lock);
	for (size_t i = 0; i < served.count; i++)
		if (path_below(served.items[i]->folder, folder) ||
		    path_below(folder, served.items[i]->folder))
			return error_say(
				error, -EINVAL,
				"without FUSE, %s and %s cannot both be served: one lies inside the other",
				folder, served.items[i]->folder);
	return 0;
}

static int open_mount(struct trap_mount *mount, const char *location, const char *folder,
                      const struct mount_options *options, struct error *error)
{
	int status =
		dataset_open(location, folder, options, copies_limit(), &mount->dataset, error);

	if (status < 0)
		return status;
	mount->dataset->dry_runs.is_open = has_folder_open;
	status = copies_start(&mount->copies, mount);
	if (status < 0)
		return error_set(error, status, "cannot start a thread");

	/* From here on, the supervisor must not end before it has cleaned up. */
	count_open(1);
	mount->skeleton_lock = skeleton_open(folder, mount->folder, error);
	status =
		mount->skeleton_lock < 0 ? mount->skeleton_lock : check_apart(mount->folder, error);
	if (status < 0) {
		count_open(-1);
		return status;
	}
	open_socket(mount);

	AUTO_LOCK(&lock);
	served.items[served.count++] = mount;
	return 1;
}

int trap_add(const char *location, const char *folder, const struct mount_options *options,
             char path[PATH_MAX], struct trap_mount **out, struct error *error)
{
	static uint32_t added_count;
	AUTO(trap_mount) mount = malloc(sizeof(*mount));

	if (!mount)
		return error_no_memory(error);

	AUTO_LOCK(&adding_lock);
	*mount = (struct trap_mount){
		/* A descriptor may be passed on to another job. */
		.id = (uint32_t)getpid() << 10 ^ added_count++,
		.location = realpath(location, NULL) ?: strdup(location),
		.skeleton_lock = -1,
		.socket = -1,
		.owners = 1,
	};

	int status = mount->location ? join(mount->location, folder, &options->source, out, error)
	                             : error_no_memory(error);

	if (status == 1 && (status = open_mount(mount, location, folder, options, error)) == 1)
		*out = TAKE(mount);
	if (status >= 0)
		memcpy(path, (*out)->folder, PATH_MAX);
	return status;
}

static void withdraw(struct trap_mount *mount)
{
	AUTO_LOCK(&lock);
	while (mount->owners > 0)
		pthread_cond_wait(&changed, &lock);
	for (size_t i = 0; i < served.count; i++)
		if (served.items[i] == mount)
			served.items[i] = served.items[--served.count];
	dataset_stop(mount->dataset);
	while (mount->users > 0)
		pthread_cond_wait(&changed, &lock);
}

void trap_remove(struct trap_mount *mount, bool is_first)
{
	pthread_mutex_lock(&lock);
	mount->owners--;
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&lock);
	if (!is_first)
		return;
	withdraw(mount);
	close_mount(mount);
	count_open(-1);
}

void trap_await_removal(void)
{
	AUTO_LOCK(&lock);
	while (open_count > 0)
		pthread_cond_wait(&changed, &lock);
}
