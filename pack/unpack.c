#include "pack/unpack.h"

#include <fcntl.h>
#include <string.h>

#include "base/io.h"
#include "pack/data.h"
#include "pack/members.h"

#define MAX_NESTING 8

struct unpacker {
	struct packer *packer;
	/* The file that the archive is, or lies in. */
	uint32_t source;
	int fd;
	struct stat status;

	const char *label; /* for warnings */
	uint32_t root;
	unsigned nesting;
	struct members *members;
	time_t mtime; /* of the current member, which the folders that it implies get too */
	struct error *error;
};

/* A member's name, split into a folder of the tree and a last part, which may be empty. */
struct place {
	uint32_t folder;
	const char *name;
	size_t name_bytes;
	bool excluded;
};

static int unpack(struct unpacker *unpacker, struct input_spec *input);

static int refuse_clash(const struct unpacker *unpacker, uint32_t entry)
{
	char path[PATH_MAX];

	return error_say(unpacker->error, -EEXIST, "%s would be both a file and a folder",
	                 tree_path(&unpacker->packer->tree, ROOT_ENTRY, entry, path));
}

static uint32_t entry_at(const struct tree *tree, const struct place *place)
{
	return place->name_bytes ? tree_find(tree, place->folder, place->name, place->name_bytes)
	                         : place->folder;
}

/* Gives the folder at @place, which is made if it is absent. */
static int make_folder(struct unpacker *unpacker, struct place place, uint32_t *entry)
{
	struct tree *tree = &unpacker->packer->tree;
	uint32_t inode;

	*entry = entry_at(tree, &place);
	if (*entry != NO_ENTRY)
		return S_ISDIR(tree_inode(tree, *entry)->mode) ? 0 : refuse_clash(unpacker, *entry);

	struct stat status = {.st_mode = S_IFDIR | 0755, .st_mtime = unpacker->mtime};
	int result = tree_add_inode(tree, &status, NULL, &inode, unpacker->error);

	if (result < 0)
		return result;
	return tree_add_entry(tree, place.folder, place.name, place.name_bytes, inode, entry,
	                      unpacker->error);
}

static bool is_below(const struct tree *tree, uint32_t entry, uint32_t ancestor)
{
	while (entry != ancestor && entry != ROOT_ENTRY)
		entry = tree->entries.items[entry].parent;
	return entry == ancestor;
}

/* Makes @place's last part its folder. */
static int descend(struct unpacker *unpacker, struct place *place)
{
	const struct tree *tree = &unpacker->packer->tree;
	uint32_t entry = entry_at(tree, place);

	if (entry == NO_ENTRY)
		return make_folder(unpacker, *place, &place->folder);
	if (S_ISLNK(tree_inode(tree, entry)->mode)) {
		const char *target = tree_target(tree, tree_inode(tree, entry));

		entry = tree_resolve(tree, place->folder, target);
		if (entry == NO_ENTRY || !is_below(tree, entry, unpacker->root))
			return error_say(unpacker->error, -EINVAL,
			                 "it would land outside the tree, through a link to %s",
			                 target);
	}
	place->folder = entry;
	return S_ISDIR(tree_inode(tree, entry)->mode) ? 0 : refuse_clash(unpacker, entry);
}

static bool is_excluded(struct unpacker *unpacker, const struct place *place, bool is_folder)
{
	struct packer *packer = unpacker->packer;

	return place->name_bytes > 0 &&
	       excludes_match(&packer->excludes, &packer->tree, place->folder, place->name,
	                      place->name_bytes, is_folder);
}

/* Makes the missing folders on the way. */
static int find_place(struct unpacker *unpacker, const char *path, struct place *place)
{
	*place = (struct place){.folder = unpacker->root, .name = ""};
	for (size_t bytes; *(path += strspn(path, "/")); path += bytes) {
		bytes = strcspn(path, "/");
		if (bytes == 1 && path[0] == '.')
			continue;
		place->excluded = is_excluded(unpacker, place, true);

		int result = place->name_bytes && !place->excluded ? descend(unpacker, place) : 0;

		if (result < 0 || place->excluded)
			return result;
		place->name = path;
		place->name_bytes = bytes;
		if (bytes == 2 && path[0] == '.' && path[1] == '.') {
			if (place->folder == unpacker->root)
				return error_say(unpacker->error, -EINVAL,
				                 "it would land outside the tree");
			place->folder = unpacker->packer->tree.entries.items[place->folder].parent;
			place->name_bytes = 0;
		}
	}
	return 0;
}

/* Gives @inode a name, which an earlier file or link loses. */
static int give_name(struct unpacker *unpacker, const struct place *place, uint32_t inode)
{
	struct tree *tree = &unpacker->packer->tree;
	uint32_t entry = entry_at(tree, place);
	char path[PATH_MAX];

	if (entry == NO_ENTRY)
		return tree_add_entry(tree, place->folder, place->name, place->name_bytes, inode,
		                      &entry, unpacker->error);
	if (S_ISDIR(tree_inode(tree, entry)->mode))
		return refuse_clash(unpacker, entry);
	if (tree->entries.items[entry].inode != inode)
		warnings_add(&unpacker->packer->warnings, WARNING_REPLACED,
		             "%s: %s replaces an earlier file of that name", unpacker->label,
		             tree_path(tree, ROOT_ENTRY, entry, path));
	tree_set_inode(tree, entry, inode);
	return 0;
}

static int add_hard_link(struct unpacker *unpacker, const struct place *place, const char *target)
{
	const struct tree *tree = &unpacker->packer->tree;
	struct place original;
	int result = find_place(unpacker, target, &original);

	if (result < 0) {
		error_prefix(unpacker->error, "hard link to %s", target);
		return result;
	}

	uint32_t entry = original.excluded ? NO_ENTRY : entry_at(tree, &original);

	if (entry == NO_ENTRY || S_ISDIR(tree_inode(tree, entry)->mode))
		return error_say(
			unpacker->error, -ENOENT,
			"it is a hard link to %s, which is not among the files packed so far",
			target);
	return give_name(unpacker, place, tree->entries.items[entry].inode);
}

static int take_data(struct unpacker *unpacker, const struct member *member, uint32_t inode)
{
	struct packer *packer = unpacker->packer;
	struct data_reader reader = {members_read, unpacker->members};

	if (packer->options->order == ORDER_CHEAPEST)
		return data_add(packer->data, inode, &reader, unpacker->error);
	if (member->is_range)
		return sources_note_in_tar(&packer->sources, inode, unpacker->source,
		                           &unpacker->status, member->offset, unpacker->error);
	return sources_spool(&packer->sources, inode, &reader, unpacker->error);
}

static int add_file_or_link(struct unpacker *unpacker, const struct place *place,
                            const struct member *member)
{
	uint32_t inode;
	int result = tree_add_inode(&unpacker->packer->tree, &member->status, member->target,
	                            &inode, unpacker->error);

	if (result == 0)
		result = give_name(unpacker, place, inode);
	progress_add(unpacker->packer->progress, !member->target, 0);
	if (result < 0 || member->target || member->status.st_size == 0)
		return result;
	return take_data(unpacker, member, inode);
}

/* Makes the folder that stands for an archive, unless it is excluded, and unpacks into it. */
static int unpack_in_folder(struct unpacker *inner, struct input_spec *input,
                            const struct place *place)
{
	if (is_excluded(inner, place, true))
		return 0;

	int result = make_folder(inner, *place, &inner->root);

	return result < 0 ? result : unpack(inner, input);
}

static int add_archive(struct unpacker *outer, const struct place *place,
                       const struct member *member)
{
	struct unpacker inner = *outer;
	struct input_spec input = {
		.kind = member->is_range ? INPUT_RANGE : INPUT_MEMBER,
		.fd = outer->fd,
		.offset = member->offset,
		.length = member->status.st_size,
		.member = {members_read, outer->members},
	};

	if (++inner.nesting > MAX_NESTING)
		return error_say(outer->error, -ELOOP, "archives may be nested at most %d deep",
		                 MAX_NESTING);
	inner.label = member->name;
	return unpack_in_folder(&inner, &input, place);
}

static int add_member(struct unpacker *unpacker, const struct member *member)
{
	struct packer *packer = unpacker->packer;
	mode_t mode = member->status.st_mode;
	struct place place;
	uint32_t entry;

	unpacker->mtime = member->status.st_mtime;

	int result = find_place(unpacker, member->name, &place);

	if (result < 0 || place.excluded || is_excluded(unpacker, &place, S_ISDIR(mode)))
		return result;
	if (member->name[0] == '/')
		warnings_add(&packer->warnings, WARNING_ABSOLUTE_NAME,
		             "%s: dropping the leading '/' of %s", unpacker->label, member->name);
	if (member->hard_link)
		return add_hard_link(unpacker, &place, member->hard_link);
	if (S_ISDIR(mode)) {
		result = make_folder(unpacker, place, &entry);
		if (result == 0)
			tree_describe_folder(&packer->tree, entry, &member->status);
		return result;
	}
	if (!S_ISREG(mode) && !S_ISLNK(mode)) {
		warnings_add(&packer->warnings, WARNING_SPECIAL_FILE,
		             "%s: leaving out %s: it is a device, FIFO or socket", unpacker->label,
		             member->name);
		return 0;
	}

	size_t stem_bytes = packer->options->nested && S_ISREG(mode) && place.name_bytes
	                            ? file_type_stem_bytes(place.name)
	                            : 0;
	const struct head *head;

	if (stem_bytes == 0 || stem_bytes >= place.name_bytes)
		return add_file_or_link(unpacker, &place, member);
	result = members_peek(unpacker->members, &head, unpacker->error);
	if (result < 0)
		return result;
	if (file_type_is_checkpoint(place.name, head))
		return add_file_or_link(unpacker, &place, member);
	place.name_bytes = stem_bytes;
	return add_archive(unpacker, &place, member);
}

static int add_members(struct unpacker *unpacker)
{
	char previous[256] = "";

	for (;;) {
		struct member member;
		int result = members_next(unpacker->members, &member, unpacker->error);

		if (result == 0)
			return 0;
		if (result > 0)
			result = add_member(unpacker, &member);
		if (result < 0 && member.name)
			error_prefix(unpacker->error, "%s", member.name);
		else if (result < 0 && *previous)
			error_prefix(unpacker->error, "after %s", previous);
		if (result < 0)
			return result;
		*(char *)mempcpy(previous, member.name,
		                 strnlen(member.name, sizeof(previous) - 1)) = 0;
	}
}

static int unpack(struct unpacker *unpacker, struct input_spec *input)
{
	struct packer *packer = unpacker->packer;
	AUTO(members) members = NULL;

	input->temp_dir = packer->temp_dir;
	input->interrupted = packer->options->interrupted;
	input->name_encoding = packer->options->name_encoding;
	input->warnings = &packer->warnings;
	input->label = unpacker->label;

	int result = members_open(input, &members, unpacker->error);

	if (result < 0)
		return result;
	unpacker->members = members;
	return add_members(unpacker);
}

static int unpack_file(struct packer *packer, uint32_t number, struct error *error)
{
	const struct source_archive *source = &packer->sources.archives.items[number];
	bool is_standard_input = strcmp(source->path, "-") == 0;
	AUTO_CLOSE int fd =
		is_standard_input ? dup(STDIN_FILENO) : open(source->path, O_RDONLY | O_CLOEXEC);
	struct unpacker unpacker = {
		.packer = packer,
		.source = number,
		.fd = fd,
		.label = is_standard_input ? "standard input" : source->path,
		.root = ROOT_ENTRY,
		.error = error,
	};

	if (fd < 0 || fstat(fd, &unpacker.status) < 0)
		return error_set(error, -errno, "cannot read %s", unpacker.label);

	unpacker.mtime = unpacker.status.st_mtime;

	bool is_file = !is_standard_input && S_ISREG(unpacker.status.st_mode);
	struct input_spec input = {
		.kind = is_file ? INPUT_RANGE : INPUT_STREAM,
		.fd = fd,
		.length = unpacker.status.st_size,
		.progress = packer->progress,
	};
	const char *name = basename(source->path);
	struct place place = {source->parent, name, file_type_stem_bytes(name), false};
	int result = source->parent == NO_ENTRY ? unpack(&unpacker, &input)
	                                        : unpack_in_folder(&unpacker, &input, &place);

	if (result < 0)
		error_prefix(error, "%s", unpacker.label);
	if (is_file && source_check_unchanged(fd, &unpacker.status, source->path, error) < 0)
		return -ESTALE;
	return result;
}

static void warn_of_links(struct packer *packer, uint32_t first)
{
	const struct tree *tree = &packer->tree;
	char path[PATH_MAX];

	for (uint32_t entry = first; entry < tree->entries.count; entry++) {
		const struct inode *inode = tree_inode(tree, entry);

		if (S_ISLNK(inode->mode) && tree_resolve(tree, tree->entries.items[entry].parent,
		                                         tree_target(tree, inode)) == NO_ENTRY)
			warnings_add(&packer->warnings, WARNING_BROKEN_LINK,
			             "the link %s -> %s leads to nothing in the image",
			             tree_path(tree, ROOT_ENTRY, entry, path),
			             tree_target(tree, inode));
	}
}

int unpack_archives(struct packer *packer, struct error *error)
{
	const struct sources *sources = &packer->sources;
	uint32_t first_entry = packer->tree.entries.count;
	int result = 0;

	progress_phase(packer->progress,
	               packer->options->order == ORDER_CHEAPEST ? "packing" : "reading", 0,
	               sources->has_stream ? 0 : sources->archive_bytes);
	for (size_t i = 0; i < sources->archives.count && result == 0; i++)
		result = unpack_file(packer, i, error);
	if (result == 0)
		warn_of_links(packer, first_entry);
	return result;
}

bool unpack_is_archive(struct packer *packer, const char *path, uint64_t size, bool is_alone)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct input_spec input = {INPUT_RANGE, fd, .length = size,
	                           .interrupted = packer->options->interrupted};
	const char *name = basename(path);
	struct head head = {0};
	AUTO(members) members = NULL;
	struct error ignored;

	/* Unpacking will name the cause. */
	if (io_read_at(fd, head.bytes, MIN(size, HEAD_BYTES), 0) < 0)
		return true;
	if (file_type_is_checkpoint(name, &head))
		return false;

	enum file_type type = file_type_of(&head);

	if (file_type_stem_bytes(name) || type == TYPE_7Z || type == TYPE_RAR ||
	    (is_alone && !strchr(name, '.')))
		return true;

	bool is_open = type != TYPE_ZIP && members_open(&input, &members, &ignored) == 0;

	if (type == TYPE_ZIP || (is_open && members_are_zipped(members))
	            ? file_type_may_be_zip(name)
	            : is_open && members_next(members, &(struct member){0}, &ignored) > 0)
		return true;
	if (is_alone)
		warnings_add(&packer->warnings, WARNING_ADVICE,
		             "%s is packed as one file, not as an archive; it begins with '%.60s'",
		             path, head.bytes);
	return false;
}
