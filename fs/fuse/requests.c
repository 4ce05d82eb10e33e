/* The FUSE requests. Those without a handler are ones that the kernel then stops sending. */
#include <fcntl.h>
#include <string.h>

#include "base/thread.h"
#include "fs/fuse/server.h"
#include "fs/process.h"

/* Nothing changes but through the kernel. */
#define FOREVER_S 1e9

static_assert(ROOT_INODE == FUSE_ROOT_ID,
              "an inode has one number, for the kernel and for programs");

bool find_node(fuse_req_t request, fuse_ino_t inode, struct node *node)
{
	int status = dataset_node(dataset_of(request), inode - ROOT_INODE, node);

	if (status < 0)
		fuse_reply_err(request, -status);
	return status == 0;
}

static struct requester reader_of(fuse_req_t request)
{
	return process_identify(fuse_req_ctx(request)->pid);
}

/* The kernel reads 128 KiB around a mapped page. Around a row of an array, that is all seeks. */
static bool holds_only_arrays(const struct index_summary *summary)
{
	return summary->file_count <= 64 && summary->file_bytes >= 32 * MIB * summary->file_count;
}

/*
 * If a listing makes the inodes, data can be pushed to them, and an epoch needs no lookups. But the
 * listing may be only an `ls`, so they must be few, or small beside their data.
 */
static bool inodes_are_cheap(const struct index_summary *summary)
{
	return (uint64_t)summary->node_count * KERNEL_INODE_BYTES <=
	       MAX(summary->file_bytes / 4, 128 * MIB);
}

static void on_init(void *argument, struct fuse_conn_info *connection)
{
	struct server *server = argument;
	const struct mount_options *options = server->dataset->options;
	const struct index_summary *summary = index_summary(server->dataset->image->index);
	struct budget budget = cache_budget(server->dataset->cache);
	unsigned wanted = FUSE_CAP_ASYNC_READ | FUSE_CAP_IOCTL_DIR | FUSE_CAP_PARALLEL_DIROPS |
	                  FUSE_CAP_CACHE_SYMLINKS | FUSE_CAP_ATOMIC_O_TRUNC;

	/* Keeping a listing of millions would take the kernel half as long again as reading it. */
	server->caches_listings = budget.kernel_holds_data && inodes_are_cheap(summary);
	if (server->caches_listings)
		wanted |= FUSE_CAP_READDIRPLUS;
	connection->want = wanted & connection->capable;
	connection->max_read = connection->max_write = MAX_READ_BYTES;
	/* Each read that waits holds a thread, with its stack and buffers. */
	connection->max_background = CLAMP(budget.total_bytes / (2 * MIB), 32, 256);
	connection->congestion_threshold = connection->max_background;
	if (!budget.data_fit && holds_only_arrays(summary))
		connection->max_readahead = page_bytes();

	/* This cannot be undone, and prediction needs the opens: so only with ample room. */
	bool is_ample = budget.kernel_holds_data &&
	                budget_footprint(summary) <= memory_measure().available_bytes / 2;

	/* It is at an open that a write begins, and that under allow_root libfuse keeps others out.
	 */
	bool checks_opens =
		server->sees_writes || strstr(options->fuse_options ?: "", "allow_root");

	server->skips_opens = is_ample && !checks_opens && options->zero_message_open &&
	                      connection->capable & FUSE_CAP_NO_OPEN_SUPPORT;
	server->skips_opendirs = server->skips_opens && server->caches_listings &&
	                         connection->capable & FUSE_CAP_NO_OPENDIR_SUPPORT;
}

int describe_entry(const struct server *server, const struct node *node,
                   struct fuse_entry_param *entry)
{
	*entry = (struct fuse_entry_param){.ino = inode_number(node->inode),
	                                   .attr_timeout = FOREVER_S,
	                                   .entry_timeout = FOREVER_S};
	return dataset_attributes(server->dataset, node, &entry->attr);
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	struct server *server = server_of(request);
	struct fuse_entry_param entry = {.entry_timeout = FOREVER_S};
	struct node folder, node;

	if (!find_node(request, parent, &folder))
		return;

	int status = dataset_lookup(server->dataset, &folder, name, &node);

	/* The kernel keeps a missing name too. */
	if (status == -ENOENT) {
		node = (struct node){.parent = folder.number};
	} else if (status < 0 || (status = describe_entry(server, &node, &entry)) < 0) {
		fuse_reply_err(request, -status);
		return;
	}
	kernel_copy_note_lookup(server->kernel_copy, &node, name, fuse_req_ctx(request)->pid);
	fuse_reply_entry(request, &entry);
}

void on_getattr(fuse_req_t request, fuse_ino_t inode, UNUSED struct fuse_file_info *file)
{
	struct stat attributes;
	struct node node;
	int status = dataset_node(dataset_of(request), inode - ROOT_INODE, &node)
	                     ?: dataset_attributes(dataset_of(request), &node, &attributes);

	if (status < 0)
		fuse_reply_err(request, -status);
	else
		fuse_reply_attr(request, &attributes, FOREVER_S);
}

static void on_readlink(fuse_req_t request, fuse_ino_t inode)
{
	char target[MAX_TARGET_BYTES + 1];
	struct node link;

	if (!find_node(request, inode, &link))
		return;
	if (dataset_target(dataset_of(request), &link, target) < 0)
		fuse_reply_err(request, EIO);
	else
		fuse_reply_readlink(request, target);
}

static void on_opendir(fuse_req_t request, UNUSED fuse_ino_t inode, struct fuse_file_info *file)
{
	struct server *server = server_of(request);

	file->fh = ++server->opened_folders;
	file->keep_cache = file->cache_readdir =
		server->caches_listings && !kernel_copy_is_limited(server->kernel_copy);
	if (server->skips_opendirs)
		fuse_reply_err(request, ENOSYS);
	else
		fuse_reply_open(request, file);
}

static void on_releasedir(fuse_req_t request, UNUSED fuse_ino_t inode, struct fuse_file_info *file)
{
	dry_runs_end(&dataset_of(request)->dry_runs, file->fh);
	fuse_reply_err(request, 0);
}

struct listing {
	fuse_req_t request;
	bool with_attributes;
	char *buffer;
	size_t used, capacity;
	struct fuse_entry_param entry;
};

static bool add_entry(void *context, const struct node *node, const char *name, uint64_t next)
{
	struct listing *listing = context;
	struct fuse_entry_param *entry = &listing->entry;
	size_t room = listing->capacity - listing->used, length;

	if (listing->with_attributes) {
		struct server *server = server_of(listing->request);

		if (describe_entry(server, node, entry) < 0 ||
		    kernel_copy_is_limited(server->kernel_copy))
			entry->ino = 0;
		entry->attr.st_ino = inode_number(node->inode);
		entry->attr.st_mode |= node->mode & S_IFMT;
		length = fuse_add_direntry_plus(listing->request, listing->buffer + listing->used,
		                                room, name, entry, (off_t)next);
	} else {
		entry->attr.st_ino = inode_number(node->inode);
		entry->attr.st_mode = node->mode;
		length = fuse_add_direntry(listing->request, listing->buffer + listing->used, room,
		                           name, &entry->attr, (off_t)next);
	}
	if (length <= room)
		listing->used += length;
	return length <= room;
}

static void list_folder(fuse_req_t request, fuse_ino_t inode, size_t capacity, off_t offset,
                        bool with_attributes)
{
	AUTO_FREE char *buffer = malloc(capacity);
	struct listing listing = {.request = request,
	                          .with_attributes = with_attributes,
	                          .buffer = buffer,
	                          .capacity = capacity};
	struct node folder;

	if (!find_node(request, inode, &folder))
		return;

	int status =
		buffer ? dataset_list(dataset_of(request), &folder, offset, add_entry, &listing)
		       : -ENOMEM;

	if (status < 0 && listing.used == 0)
		fuse_reply_err(request, EIO);
	else
		fuse_reply_buf(request, buffer, listing.used);
}

static void on_readdir(fuse_req_t request, fuse_ino_t inode, size_t capacity, off_t offset,
                       UNUSED struct fuse_file_info *file)
{
	list_folder(request, inode, capacity, offset, false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t inode, size_t capacity, off_t offset,
                           UNUSED struct fuse_file_info *file)
{
	list_folder(request, inode, capacity, offset, true);
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
	struct dataset *dataset = dataset_of(request);
	struct node node;
	int status = server_of(request)->skips_opens
	                     ? -ENOSYS
	                     : dataset_node(dataset, inode - ROOT_INODE, &node);
	int fd = status ?: dataset_open_directly(dataset, &node, flags_of(file));

	status = fd == -ENODATA ? dataset_note_open(dataset, &node, fuse_req_ctx(request)->pid)
	                        : MIN(fd, 0);
	if (fd >= 0) {
		kernel_copy_await_push(server_of(request)->kernel_copy, node.inode);
		file->fh = fd + 1;
	}
	if (status < 0) {
		fuse_reply_err(request, -status);
		return;
	}
	/*
	 * A prediction is checked by reads, so the kernel must not hide a second one. But it would
	 * drop a large file's pages under all the others who have it open.
	 */
	file->keep_cache = !dataset->options->trace_file &&
	                   (node.size > WHOLE_FILE_BYTES || cache_budget(dataset->cache).data_fit);
	if (fuse_reply_open(request, file) < 0)
		cleanup_descriptor(&fd);
}

static void deliver(void *request, const struct iovec *parts, int count)
{
	fuse_reply_iov(request, parts, count);
}

/* Any other signal must not end the wait: to a mapped file, a failed read is SIGBUS. */
static bool is_abandoned(void *request)
{
	return dataset_of(request)->is_stopping || process_is_dying(fuse_req_ctx(request)->pid);
}

/* The file may have been opened before it changed. */
static void read_directly(fuse_req_t request, struct node *node, size_t length, off_t offset,
                          const struct fuse_file_info *file)
{
	struct fuse_bufvec data = FUSE_BUFVEC_INIT(length);

	node->is_changed = true;

	AUTO_CLOSE int own =
		file->fh ? -1 : dataset_open_directly(dataset_of(request), node, O_RDONLY);

	data.buf[0].flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK | FUSE_BUF_FD_RETRY;
	data.buf[0].fd = file->fh ? descriptor_of(file) : own;
	data.buf[0].pos = offset;
	kernel_copy_note_pages(server_of(request)->kernel_copy, node->inode, offset, length);
	if (data.buf[0].fd < 0)
		fuse_reply_err(request, EIO);
	else
		fuse_reply_data(request, &data, 0);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t length, off_t offset,
                    struct fuse_file_info *file)
{
	struct server *server = server_of(request);
	struct node node;

	if (!find_node(request, inode, &node))
		return;
	if (node.is_changed) {
		read_directly(request, &node, length, offset, file);
		return;
	}
	if ((uint64_t)offset >= node.size || length == 0) {
		fuse_reply_buf(request, NULL, 0);
		return;
	}

	if (length > QUICK_COPY_BYTES)
		thread_may_wait();

	struct cache_read read = {
		.file = &node,
		.offset = offset,
		.length = MIN(length, node.size - offset),
		.reader = reader_of(request),
		.implies_open = server->skips_opens,
		.is_cached = !(file->flags & O_DIRECT),
		.context = request,
		.deliver = deliver,
		.is_abandoned = is_abandoned,
	};
	int status = dataset_read(server->dataset, &read);

	if (status == 0)
		kernel_copy_note_pages(server->kernel_copy, node.inode, read.offset, read.length);
	else if (status == -ESTALE)
		read_directly(request, &node, length, offset, file);
	else
		fuse_reply_err(request, EIO);
}

static void on_statfs(fuse_req_t request, UNUSED fuse_ino_t inode)
{
	struct statvfs totals = dataset_totals(dataset_of(request));

	fuse_reply_statfs(request, &totals);
}

/* The kernel checks permissions on paths, but not on what the control channel tells of them. */
static struct hint_sender sender_of(fuse_req_t request)
{
	const struct mount_options *options = dataset_of(request)->options;
	const struct fuse_ctx *sender = fuse_req_ctx(request);
	struct requester reader = reader_of(request);
	gid_t groups[1024];

	if (!options->allow_other || sender->uid == 0 || sender->uid == options->uid)
		return (struct hint_sender){reader.process, reader.parent, 0};

	int count = fuse_req_getgroups(request, ARRAY_SIZE(groups), groups);
	bool is_member = sender->gid == options->gid;

	for (int i = 0; i < MIN(count, (int)ARRAY_SIZE(groups)); i++)
		is_member |= groups[i] == options->gid;
	return (struct hint_sender){reader.process, reader.parent,
	                            S_IRGRP | S_IXGRP | (is_member ? 0 : S_IROTH | S_IXOTH)};
}

/* Python asks of every file that it opens whether it is a terminal, and nothing turns that off. */
static void on_ioctl(fuse_req_t request, fuse_ino_t inode, unsigned command, UNUSED void *address,
                     struct fuse_file_info *file, unsigned flags, const void *in, size_t in_bytes,
                     UNUSED size_t out_bytes)
{
	if (command != CONTROL_IOCTL || in_bytes != sizeof(struct control_message)) {
		fuse_reply_err(request, ENOTTY);
		return;
	}

	struct control_message message;

	thread_may_wait();
	memcpy(&message, in, sizeof(message));

	struct control_origin origin = {inode - ROOT_INODE, flags & FUSE_IOCTL_DIR ? file->fh : 0,
	                                sender_of(request),
	                                kernel_copy_bytes(server_of(request)->kernel_copy)};
	int status = dataset_control(dataset_of(request), &message, &origin);

	if (status < 0)
		fuse_reply_err(request, -status);
	else
		fuse_reply_ioctl(request, 0, &message,
		                 offsetof(struct control_message, payload) + message.length);
}

const struct fuse_lowlevel_ops server_operations = {
	.init = on_init,
	.lookup = on_lookup,
	.getattr = on_getattr,
	.readlink = on_readlink,
	.opendir = on_opendir,
	.readdir = on_readdir,
	.readdirplus = on_readdirplus,
	.releasedir = on_releasedir,
	.open = on_open,
	.read = on_read,
	.statfs = on_statfs,
	.ioctl = on_ioctl,
	.create = on_create,
	.mknod = on_mknod,
	.mkdir = on_mkdir,
	.symlink = on_symlink,
	.link = on_link,
	.unlink = on_unlink,
	.rmdir = on_rmdir,
	.rename = on_rename,
	.setattr = on_setattr,
	.write = on_write,
	.fallocate = on_fallocate,
	.fsync = on_fsync,
	.fsyncdir = on_fsyncdir,
	.release = on_release,
	.forget = on_forget,
	.access = on_access,
};
