#include "pack/scan.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/size.h"
#include "pack/copies.h"
#include "pack/file_type.h"
#include "pack/folder_reader.h"
#include "pack/listing.h"
#include "pack/unpack.h"

/* What a listing takes at its peak, beside the names. */
#define LISTING_BYTES_PER_ENTRY 88

struct scan {
	struct packer *packer;
	struct error *error;
	struct stat image;        /* zeros if there is none yet */
	struct copies hard_links; /* files that have more than one name, by device and number */
	ARRAY(uint32_t) linked_inodes; /* of each of those */
	ARRAY(uint32_t) folders;
	struct folder_reader *reader;
	size_t queued_count;   /* of the folders, with the reader */
	size_t listed_count;   /* of the folders */
	ARRAY(uint32_t) links; /* still to be checked */
};

static bool lists_changes(const struct packer *packer)
{
	return packer->options->listing && packer->options->listing->files->holds_changes;
}

static bool lists_others_files(const struct packer *packer)
{
	return packer->options->listing && !lists_changes(packer);
}

/* Gives the inode for @status: a new one, or that of an earlier hard link. */
static int make_inode(struct scan *scan, const struct stat *status, const char *target,
                      uint32_t *inode)
{
	uint64_t identity[] = {status->st_dev, status->st_ino};
	uint32_t first;

	if (S_ISREG(status->st_mode) && status->st_nlink > 1) {
		XXH128_hash_t digest = copies_digest(&scan->hard_links, identity, sizeof(identity));

		if (copies_find(&scan->hard_links, digest, &first)) {
			*inode = scan->linked_inodes.items[first];
			return 0;
		}
		if (copies_add(&scan->hard_links, digest, &first) < 0 ||
		    array_push(&scan->linked_inodes, scan->packer->tree.inodes.count) < 0)
			return error_no_memory(scan->error);
	}
	return tree_add_inode(&scan->packer->tree, status, target, inode, scan->error);
}

/* Notes what is left to do for an entry that has just got its inode. */
static int follow_up(struct scan *scan, uint32_t entry, const struct stat *status,
                     uint64_t disk_position)
{
	struct packer *packer = scan->packer;
	bool only_lists = packer->options->listing;
	bool is_new = packer->tree.entries.items[entry].inode == packer->tree.inodes.count - 1;

	if (S_ISREG(status->st_mode)) {
		progress_add(packer->progress, 1, 0);
		return is_new ? sources_note_file(&packer->sources, entry,
		                                  only_lists ? disk_position : status->st_ino,
		                                  file_stamp(status, lists_others_files(packer)),
		                                  scan->error)
		              : 0;
	}

	if (!S_ISDIR(status->st_mode) && lists_changes(packer))
		return 0;

	int result = S_ISDIR(status->st_mode) ? array_push(&scan->folders, entry)
	                                      : array_push(&scan->links, entry);

	return result < 0 ? error_no_memory(scan->error) : 0;
}

static int add_entry(struct scan *scan, uint32_t parent, const char *name,
                     const struct stat *status, const char *target, uint64_t disk_position)
{
	uint32_t inode, entry = NO_ENTRY;
	int result = make_inode(scan, status, target, &inode);

	if (result == 0)
		result = tree_add_entry(&scan->packer->tree, parent, name, strlen(name), inode,
		                        &entry, scan->error);
	return result < 0 ? result : follow_up(scan, entry, status, disk_position);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* A pack and the changes must be whole. Of a folder that others share, we show what we may read. */
static int fail_or_leave_out(struct scan *scan, const char *path, int result)
{
	if (!lists_others_files(scan->packer) ||
	    (result != -EACCES && result != -ENOENT && result != -ESTALE))
		return error_set(scan->error, result, "cannot read %s", path);
	warnings_add(&scan->packer->warnings, WARNING_UNREADABLE, "leaving out %s: %s", path,
	             strerror(-result));
	return 0;
}

static int visit(struct scan *scan, uint32_t parent, const struct folder_entry *found,
                 const char *path)
{
	struct packer *packer = scan->packer;
	const char *name = found->name;
	char target[MAX_TARGET_BYTES + 2] = "";
	struct stat status = found->attributes, followed;
	int result = found->status;

	if (!S_ISLNK(status.st_mode) || stat(path, &followed) < 0)
		followed = status;
	if (excludes_match(&packer->excludes, &packer->tree, parent, name, strlen(name),
	                   S_ISDIR(followed.st_mode)))
		return 0;
	if ((S_ISLNK(status.st_mode) && readlink(path, target, sizeof(target) - 1) < 0) ||
	    (S_ISDIR(status.st_mode) && packer->options->listing && access(path, R_OK | X_OK) < 0))
		result = -errno;
	if (result < 0)
		return fail_or_leave_out(scan, path, result);

	if (is_same_file(&followed, &scan->image))
		return 0;
	if (packer->options->nested && S_ISREG(followed.st_mode) && file_type_stem_bytes(name) &&
	    unpack_is_archive(packer, path, followed.st_size, false))
		return sources_add_archive(&packer->sources, path, &followed, parent, scan->error);
	if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode) && !S_ISLNK(status.st_mode) &&
	    !lists_changes(packer)) {
		warnings_add(&packer->warnings, WARNING_SPECIAL_FILE,
		             "leaving out %s: it is a device, FIFO or socket", path);
		return 0;
	}
	result = add_entry(scan, parent, name, &status, *target ? target : NULL,
	                   found->disk_position);
	if (result < 0)
		error_prefix(scan->error, "%s", path);
	return result;
}

int scan_may_go_on(const struct packer *packer, const char *path, struct error *error)
{
	const struct listing_options *listing = packer->options->listing;
	size_t count = packer->tree.entries.count;

	if (listing &&
	    count * LISTING_BYTES_PER_ENTRY + packer->tree.names.count > listing->memory_bytes)
		return error_say(
			error, -ENOMEM,
			"%s has over %zu files, and to list them takes more than the %s of memory that the mount has; raise the setting memory, or pack them",
			packer->sources.paths.items[0], count,
			size_format(listing->memory_bytes).text);
	return interrupt_check(packer->options->interrupted, path, error);
}

static int list_next_folder(struct scan *scan)
{
	struct packer *packer = scan->packer;
	char path[SOURCE_PATH_BYTES + NAME_MAX + 2];
	const struct folder_entry *found;
	int result;

	while (scan->queued_count < MIN(scan->folders.count, scan->listed_count + FOLDERS_AHEAD))
		if (folder_reader_add(scan->reader,
		                      sources_path(&packer->sources,
		                                   scan->folders.items[scan->queued_count++],
		                                   path)) < 0)
			return error_no_memory(scan->error);

	uint32_t folder = scan->folders.items[scan->listed_count++];
	char *end = strchr(sources_path(&packer->sources, folder, path), '\0');

	while ((result = folder_reader_next(scan->reader, &found)) > 0) {
		uint32_t next_entry = packer->tree.entries.count;

		snprintf(end, NAME_MAX + 2, "%s%s", end[-1] == '/' ? "" : "/", found->name);
		result = scan_may_go_on(packer, path, scan->error)
		                 ?: visit(scan, folder, found, path);
		if (result < 0)
			return result;
		if (next_entry < packer->tree.entries.count &&
		    source_order_note(&packer->source_order, next_entry, found->position) < 0)
			return error_no_memory(scan->error);
	}
	return result < 0 ? fail_or_leave_out(scan, path, result) : 0;
}

/* Whether the text of a link's target is enough to tell that it leads out of the tree. */
static bool plainly_leaves_tree(const struct tree *tree, uint32_t entry)
{
	const char *target = tree_target(tree, tree_inode(tree, entry));

	for (; strncmp(target, "../", 3) == 0; target += 3) {
		entry = tree->entries.items[entry].parent;
		if (entry == ROOT_ENTRY)
			return true;
	}
	return *target == '/';
}

static bool resolves_alike(const struct packer *packer, uint32_t entry, const struct stat *target)
{
	const struct tree *tree = &packer->tree;
	uint32_t reached = tree_resolve(tree, tree->entries.items[entry].parent,
	                                tree_target(tree, tree_inode(tree, entry)));
	char path[SOURCE_PATH_BYTES];
	struct stat status;

	if (reached == NO_ENTRY || (reached == ROOT_ENTRY && !packer->sources.folder_is_root))
		return false;
	return stat(sources_path(&packer->sources, reached, path), &status) == 0 &&
	       is_same_file(&status, target);
}

/* Whether the folder that @entry points to holds one of the folders by which @entry was reached. */
static bool leads_round(const struct packer *packer, uint32_t entry, const char *link_path)
{
	const struct entry *entries = packer->tree.entries.items;
	AUTO_FREE char *target = realpath(link_path, NULL);
	size_t bytes = target ? strlen(target) : 0;

	while (target && entry != ROOT_ENTRY) {
		char path[SOURCE_PATH_BYTES];

		entry = entries[entry].parent;
		if (entry == ROOT_ENTRY && !packer->sources.folder_is_root)
			break;

		AUTO_FREE char *above = realpath(sources_path(&packer->sources, entry, path), NULL);

		if (above && strncmp(above, target, bytes) == 0 &&
		    (bytes == 1 || above[bytes] == '/' || above[bytes] == '\0'))
			return true;
	}
	return false;
}

/*
 * The mount has to read as the source did, so a link that would lead elsewhere in the image becomes
 * what it points to. One that loops or leads nowhere is named in a warning, and stays.
 */
static int resolve_link(struct scan *scan, uint32_t entry)
{
	struct packer *packer = scan->packer;
	const char *text = tree_target(&packer->tree, tree_inode(&packer->tree, entry));
	const char *fault = NULL;
	char path[SOURCE_PATH_BYTES];
	struct stat target;
	uint32_t inode;
	int code = stat(sources_path(&packer->sources, entry, path), &target) < 0 ? errno : 0;

	if (code == ENOENT || code == ENOTDIR)
		fault = "is dangling";
	else if (code == ELOOP)
		fault = "is a loop";
	else if (code == EACCES && packer->options->listing)
		fault = "leads where we may not look";
	else if (code)
		return error_set(scan->error, -code, "cannot follow %s -> %s", path, text);
	else if (S_ISDIR(target.st_mode) && leads_round(packer, entry, path))
		fault = "is a loop: it leads to a folder that holds it";
	else if (!S_ISDIR(target.st_mode) && !S_ISREG(target.st_mode))
		fault = "leads to a device, FIFO or socket";

	if (fault)
		warnings_add(&packer->warnings, WARNING_BROKEN_LINK, "the link %s -> %s %s", path,
		             text, fault);

	int result = interrupt_check(packer->options->interrupted, path, scan->error);

	if (result < 0 || fault || resolves_alike(packer, entry, &target))
		return result;
	result = make_inode(scan, &target, NULL, &inode);
	if (result < 0)
		return result;
	tree_set_inode(&packer->tree, entry, inode);
	return follow_up(scan, entry, &target, 0);
}

/* Others may lead through a link that plainly leaves the tree, so those are resolved first. */
static int resolve_links(struct scan *scan)
{
	size_t waiting = 0, count = scan->links.count;
	int result = 0;

	for (size_t i = 0; i < count && result == 0; i++) {
		uint32_t entry = scan->links.items[i];

		if (plainly_leaves_tree(&scan->packer->tree, entry))
			result = resolve_link(scan, entry);
		else
			scan->links.items[waiting++] = entry;
	}
	scan->links.count = waiting;
	while (scan->links.count > 0 && scan->listed_count == scan->folders.count && result == 0)
		result = resolve_link(scan, scan->links.items[--scan->links.count]);
	return result;
}

/* The name that a source has in the image: as typed, unless that is "." or "..". */
static char *name_of_source(const char *path)
{
	size_t end = strlen(path);

	while (end > 0 && path[end - 1] == '/')
		end--;

	const char *slash = memrchr(path, '/', end), *name = slash ? slash + 1 : path;
	size_t bytes = path + end - name;

	if (bytes > 2 || strspn(name, ".") < bytes)
		return strndup(name, bytes);

	AUTO_FREE char *real = realpath(path, NULL);

	return real ? strdup(strrchr(real, '/') + 1) : NULL;
}

static int add_source(struct scan *scan, const char *path)
{
	struct tree *tree = &scan->packer->tree;
	struct stat status;

	if (stat(path, &status) < 0)
		return error_set(scan->error, -errno, "cannot read %s", path);
	if (scan->packer->sources.folder_is_root) {
		tree_describe_folder(tree, ROOT_ENTRY, &status);
		return follow_up(scan, ROOT_ENTRY, &status, 0);
	}

	AUTO_FREE char *name = name_of_source(path);

	if (!name || !*name)
		return error_say(scan->error, -EINVAL, "%s has no name to go by in the image",
		                 path);
	if (tree_find(tree, ROOT_ENTRY, name, strlen(name)) != NO_ENTRY)
		return error_say(scan->error, -EEXIST,
		                 "two source %s are named %s; the second is %s",
		                 S_ISDIR(status.st_mode) ? "folders" : "files", name, path);
	return add_entry(scan, ROOT_ENTRY, name, &status, NULL, 0);
}

int scan_folders(struct packer *packer, struct error *error)
{
	AUTO(folder_reader) reader = folder_reader_new(packer->options->listing);
	struct scan scan = {.packer = packer, .error = error, .reader = reader};
	size_t operand_archives = packer->sources.archives.count;
	int result = reader ? 0 : error_no_memory(error);

	copies_init(&scan.hard_links);
	stat(packer->options->image, &scan.image);
	for (size_t i = 0; i < packer->sources.paths.count && result == 0; i++)
		result = add_source(&scan, packer->sources.paths.items[i]);
	while (result == 0 && (scan.listed_count < scan.folders.count || scan.links.count > 0))
		result = scan.listed_count < scan.folders.count ? list_next_folder(&scan)
		                                                : resolve_links(&scan);
	sources_sort_archives(&packer->sources, operand_archives);
	copies_release(&scan.hard_links);
	free(scan.linked_inodes.items);
	free(scan.folders.items);
	free(scan.links.items);
	return result;
}
