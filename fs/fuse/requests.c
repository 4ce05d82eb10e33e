/* The FUSE requests. Those without a handler are ones that the kernel then stops sending. */
#include <fcntl.h>
#include <string.h>

#include "fs/fuse/server.h"
#include "fs/process.h"

/* An image never changes. */
#define FOREVER_S 1e9

static_assert(ROOT_INODE == FUSE_ROOT_ID,
              "an inode has one number, for the kernel and for programs");

static struct server *server_of(fuse_req_t request)
{
	return fuse_req_userdata(request);
}

static struct dataset *dataset_of(fuse_req_t request)
{
	return server_of(request)->dataset;
}

/* Answers the request itself if it fails. */
static bool find_node(fuse_req_t request, fuse_ino_t inode, struct node *node)
{
	if (dataset_node(dataset_of(request), inode - ROOT_INODE, node) == 0)
		return true;
	fuse_reply_err(request, EIO);
	return false;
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
	                  FUSE_CAP_CACHE_SYMLINKS;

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

	/* Under allow_root, it is at their opens that libfuse keeps other users out. */
	bool checks_opens = strstr(options->fuse_options ?: "", "allow_root");

	server->skips_opens = is_ample && !checks_opens && options->zero_message_open &&
	                      connection->capable & FUSE_CAP_NO_OPEN_SUPPORT;
	server->skips_opendirs = server->skips_opens && server->caches_listings &&
	                         connection->capable & FUSE_CAP_NO_OPENDIR_SUPPORT;
}

static struct fuse_entry_param describe(const struct server *server, const struct node *node)
{
	struct stat attributes = dataset_attributes(server->dataset, node);

	return (struct fuse_entry_param){
		.ino = attributes.st_ino,
		.attr = attributes,
		.attr_timeout = FOREVER_S,
		.entry_timeout = FOREVER_S,
	};
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	struct server *server = server_of(request);
	struct fuse_entry_param entry = {.entry_timeout = FOREVER_S};
	struct node folder, node;

	if (!find_node(request, parent, &folder))
		return;

	int status = dataset_lookup(server->dataset, &folder, name, &node);

	if (status < 0 && status != -ENOENT) {
		fuse_reply_err(request, -status);
		return;
	}
	if (status == 0)
		entry = describe(server, &node);
	else
		node = (struct node){
			.parent = folder.number}; /* the kernel keeps a missing name too */
	kernel_copy_note_lookup(server->kernel_copy, &node, name, fuse_req_ctx(request)->pid);
	fuse_reply_entry(request, &entry);
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, UNUSED struct fuse_file_info *file)
{
	struct node node;

	if (find_node(request, inode, &node)) {
		struct stat attributes = describe(server_of(request), &node).attr;

		fuse_reply_attr(request, &attributes, FOREVER_S);
	}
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
	off_t position;
	char *buffer;
	size_t used, capacity;
	struct fuse_entry_param entry;
};

static bool add_entry(void *context, const struct node *node, const char *name)
{
	struct listing *listing = context;
	struct fuse_entry_param *entry = &listing->entry;
	size_t room = listing->capacity - listing->used, length;

	if (listing->with_attributes) {
		struct server *server = server_of(listing->request);

		*entry = describe(server, node);
		if (kernel_copy_is_limited(server->kernel_copy))
			entry->ino = 0;
		length = fuse_add_direntry_plus(listing->request, listing->buffer + listing->used,
		                                room, name, entry, ++listing->position);
	} else {
		entry->attr.st_ino = inode_number(node->inode);
		entry->attr.st_mode = node->mode;
		length = fuse_add_direntry(listing->request, listing->buffer + listing->used, room,
		                           name, &entry->attr, ++listing->position);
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
	                          .position = offset,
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

	if (status == 0)
		status = dataset_note_open(dataset, &node, fuse_req_ctx(request)->pid);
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
	fuse_reply_open(request, file);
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

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t length, off_t offset,
                    struct fuse_file_info *file)
{
	struct server *server = server_of(request);
	struct node node;

	if (!find_node(request, inode, &node))
		return;
	if ((uint64_t)offset >= node.size || length == 0) {
		fuse_reply_buf(request, NULL, 0);
		return;
	}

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

	if (dataset_read(server->dataset, &read) == 0)
		kernel_copy_note_read(server->kernel_copy, &node, read.offset, read.length);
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
                     struct fuse_file_info *file, UNUSED unsigned flags, const void *in,
                     size_t in_bytes, UNUSED size_t out_bytes)
{
	if (command != CONTROL_IOCTL || in_bytes != sizeof(struct control_message)) {
		fuse_reply_err(request, ENOTTY);
		return;
	}

	struct control_message message;

	memcpy(&message, in, sizeof(message));

	struct control_origin origin = {inode - ROOT_INODE, file->fh, sender_of(request),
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
};
