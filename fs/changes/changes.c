/*
 * One thread at a time changes anything, and holds `writer` throughout. It takes `lock` too for the
 * moments in which it changes the table or a name on the disk, so that those who only look see the
 * two agree, and wait for no copy.
 */
#include "fs/changes/changes.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "fs/changes/table.h"
#include "image/merge.h"

struct changes {
	int root, root_lock;
	struct lower_layers lower;
	uint32_t index_count; /* of its nodes; new inodes are numbered from there on */

	pthread_mutex_t writer;
	uint32_t next_number;
	bool keeps_deleted;

	pthread_rwlock_t lock; /* a visitor may take it again */
	struct change_table table;
	ARRAY(uint32_t) forgotten; /* inodes to drop when nobody writes */
};

static void unlock(pthread_rwlock_t **lock)
{
	pthread_rwlock_unlock(*lock);
}
#define HOLD(changes, take)                                                \
	UNUSED __attribute__((cleanup(unlock))) pthread_rwlock_t(*hold_) = \
		(take(&(changes)->lock), &(changes)->lock)
#define AUTO_LOOK(changes) HOLD(changes, pthread_rwlock_rdlock)
#define AUTO_CHANGE(changes) HOLD(changes, pthread_rwlock_wrlock)

int changes_open(const char *folder, struct changes **out, struct error *error)
{
	AUTO_FREE struct changes *changes = calloc(1, sizeof(*changes));
	int root =
		changes ? upper_open(folder, &changes->root_lock, error) : error_no_memory(error);

	if (root < 0)
		return root;
	changes->root = root;
	*out = TAKE(changes);
	return 0;
}

void changes_close(struct changes *changes)
{
	if (!changes)
		return;
	table_clear(&changes->table);
	close(changes->root);
	close(changes->root_lock);
	free(changes->forgotten.items);
	free(changes);
}

int changes_attach(struct changes *changes, struct lower_layers lower)
{
	struct changed_inode *root = table_add_inode(&changes->table, ROOT_NODE, S_IFDIR);

	changes->lower = lower;
	changes->next_number = changes->index_count = index_summary(lower.index)->node_count;
	if (root)
		root->is_merged = true;
	return root ? 0 : -ENOMEM;
}

static struct node node_of(const struct changed_inode *inode)
{
	const struct changed_name *name = table_first_name(inode);

	return (struct node){.number = inode->entry.key,
	                     .parent = name ? name->folder->entry.key : ROOT_NODE,
	                     .inode = inode->entry.key,
	                     .mode = inode->type,
	                     .is_changed = true};
}

bool changes_have(struct changes *changes, uint32_t inode)
{
	AUTO_LOOK(changes);
	return table_inode(&changes->table, inode);
}

int changes_node(struct changes *changes, uint32_t number, struct node *node)
{
	AUTO_LOOK(changes);
	const struct changed_inode *inode = table_inode(&changes->table, number);
	int status = inode ? 0
	             : number < changes->index_count
	                     ? index_node(changes->lower.index, number, node)
	                     : -ESTALE;

	if (status == 0 && (inode || (inode = table_inode(&changes->table, node->inode))))
		*node = node_of(inode);
	return status;
}

/* Gives the folder as the index has it. It has no entries if it is new. */
static int folder_in_index(struct changes *changes, const struct node *folder, struct node *own)
{
	*own = (struct node){.mode = folder->mode};
	return folder->inode < changes->index_count
	               ? index_node(changes->lower.index, folder->inode, own)
	               : 0;
}

int changes_lookup(struct changes *changes, const struct node *folder, const char *name,
                   struct node *node)
{
	AUTO_LOOK(changes);
	const struct changed_inode *parent = table_inode(&changes->table, folder->inode);
	const struct changed_name *changed = parent ? table_name(parent, name) : NULL;
	struct node own;

	if (!changed)
		return folder_in_index(changes, folder, &own)
		               ?: index_lookup(changes->lower.index, &own, name, node);
	if (changed->inode)
		*node = node_of(changed->inode);
	return changed->inode ? 0 : -ENOENT;
}

int changes_path(struct changes *changes, const struct node *node, char path[PATH_MAX])
{
	AUTO_LOOK(changes);
	const struct changed_inode *inode = table_inode(&changes->table, node->inode);

	return inode              ? table_path(inode, path)
	       : node->is_changed ? -ESTALE
	                          : index_path(changes->lower.index, node->number, path);
}

struct listing {
	const struct changed_inode *folder; /* NULL if it has not changed */
	uint64_t position;
	entry_visitor *visit;
	void *context;
	bool wants_more;
};

static bool visit_name(struct listing *listing, const struct changed_name *name)
{
	listing->position++;
	if (name && name->inode) {
		struct node node = node_of(name->inode);

		listing->wants_more =
			listing->visit(listing->context, &node, name->text, listing->position);
	}
	return listing->wants_more;
}

static bool visit_index_entry(void *context, const struct node *entry, const char *text)
{
	struct listing *listing = context;
	const struct changed_name *name =
		listing->folder ? table_name(listing->folder, text) : NULL;

	if (name)
		return visit_name(listing, name);
	listing->wants_more = listing->visit(listing->context, entry, text, ++listing->position);
	return listing->wants_more;
}

/*
 * New names come last, so that a listing which is under way loses no other. The upper half of a
 * position has how many there were at its start, or a loop that renames each entry would never end.
 */
int changes_list(struct changes *changes, const struct node *folder, uint64_t position,
                 entry_visitor *visit, void *context)
{
	AUTO_LOOK(changes);
	const struct changed_inode *changed = table_inode(&changes->table, folder->inode);
	uint64_t added_count =
		MIN(changed ? changed->added.count : 0, position ? position >> 32 : INT32_MAX);
	struct listing listing = {changed, added_count << 32 | (uint32_t)position, visit, context,
	                          true};
	struct node own;
	int status = folder_in_index(changes, folder, &own);

	if (status == 0 && (uint32_t)position < own.size)
		status = (changes->lower.lists_as_source ? index_list_as_source : index_list)(
			changes->lower.index, &own, (uint32_t)position, visit_index_entry,
			&listing);
	while (status == 0 && listing.wants_more && changed &&
	       (uint32_t)listing.position - own.size < added_count)
		visit_name(&listing, changed->added.items[(uint32_t)listing.position - own.size]);
	return status;
}

static int find_inode(const struct changes *changes, const struct changed_inode *inode)
{
	char path[PATH_MAX];

	if (inode->deleted_fd >= 0)
		return io_reopen(inode->deleted_fd, O_PATH);
	return table_path(inode, path) ?: upper_find(changes->root, path);
}

static bool is_on_disk(const struct changes *changes, const struct node *node)
{
	return node->is_changed || node->layer == changes->lower.own_layer;
}

int changes_find(struct changes *changes, const struct node *node)
{
	AUTO_LOOK(changes);
	const struct changed_inode *inode = table_inode(&changes->table, node->inode);
	char path[PATH_MAX];

	if (inode)
		return find_inode(changes, inode);
	if (!is_on_disk(changes, node))
		return -ENODATA;
	return changes_path(changes, node, path) ?: upper_find(changes->root, path);
}

int changes_stat(struct changes *changes, const struct node *node, struct stat *attributes)
{
	AUTO_LOOK(changes);
	const struct changed_inode *inode = table_inode(&changes->table, node->inode);
	AUTO_CLOSE int fd = changes_find(changes, node);

	/* Without FUSE, a file can be open and yet have left the table. */
	if (fd == -ENOENT && !inode)
		return -ENODATA;
	if (fd < 0 || fstat(fd, attributes) < 0)
		return fd < 0 ? fd : -errno;
	/* The disk knows only some of its subfolders, and 1 says that the count is unknown. */
	if (S_ISDIR(node->mode) && attributes->st_nlink &&
	    (inode ? inode->is_merged : node->covers))
		attributes->st_nlink = 1;
	return 0;
}

/* The rest is for the writer. */

enum adoption {
	ADOPT_WHOLE,
	ADOPT_EMPTY,
	ADOPT_TO_DELETE, /* nothing will be written to it */
};

static int adopt(struct changes *changes, const struct node *node, enum adoption how,
                 struct changed_inode **out);

static bool is_gone(const struct changed_inode *inode)
{
	return inode->entry.key != ROOT_NODE && !table_first_name(inode);
}

static int make_draft(struct changes *changes, const struct node *node, enum adoption how)
{
	struct stat old = {
		.st_mode = node->mode, .st_atim = {node->mtime, 0}, .st_mtim = {node->mtime, 0}};
	char target[MAX_TARGET_BYTES + 1] = "";
	int status = S_ISLNK(node->mode) ? index_target(changes->lower.index, node, target) : 0;

	if (is_on_disk(changes, node))
		changes_stat(changes, node, &old);
	/* An image's files have no owner, so none may become ours with such a bit. */
	if (S_ISREG(old.st_mode))
		old.st_mode &= ~(S_ISUID | S_ISGID);

	AUTO_CLOSE int fd =
		status
			?: upper_create_draft(changes->root,
	                                      (struct new_file){old.st_mode, target, O_WRONLY});

	if (fd >= 0 && S_ISREG(node->mode) && how != ADOPT_EMPTY)
		status = changes->lower.copy(changes->lower.context, node, fd);
	if (fd >= 0 && status == 0)
		status = upper_set_times(fd, (struct timespec[]){old.st_atim, old.st_mtim});
	/* Or a power cut could leave the name without the bytes. */
	if (fd >= 0 && status == 0 && S_ISREG(node->mode) && how != ADOPT_EMPTY && fsync(fd) < 0)
		status = -errno;
	return status ?: take_descriptor(&fd);
}

/* One of the names under which a node is adopted. */
struct adopted_name {
	struct changed_inode *folder;
	bool covers;
	char text[MAX_NAME_BYTES + 1];
};

typedef ARRAY(struct adopted_name) adopted_names;

/* Adopts the folders too. An index can find a file's other names only by looking at all. */
static int find_names(struct changes *changes, const struct node *node, adopted_names *names)
{
	struct index *index = changes->lower.index;
	uint32_t left = S_ISDIR(node->mode) ? 1 : MAX(node->links, 1);
	int status = 0;

	for (uint32_t number = node->inode;
	     status == 0 && left > 0 && number < changes->index_count; number++) {
		struct adopted_name name;
		struct node link, folder;

		status = index_node(index, number, &link);
		if (status < 0 || link.inode != node->inode)
			continue;
		left--;
		name.covers = link.covers || !is_on_disk(changes, &link);
		status = index_name(index, &link, name.text) ?: index_node(index, link.parent, &folder)
		                 ?: adopt(changes, &folder, ADOPT_WHOLE, &name.folder);
		if (status == 0 && !is_gone(name.folder) && !table_name(name.folder, name.text))
			status = merge_is_whiteout(name.text) ? -EPERM : array_push(names, name);
	}
	return status;
}

/* A write to a file that also has a name outside the folder would show there. */
static bool needs_copy(struct changes *changes, const struct node *node, enum adoption how,
                       size_t name_count)
{
	struct stat attributes;

	return !is_on_disk(changes, node) ||
	       (!S_ISDIR(node->mode) && (how != ADOPT_TO_DELETE || name_count > 1) &&
	        changes_stat(changes, node, &attributes) == 0 && attributes.st_nlink > name_count);
}

/* @draft is -1 if the node is in its place. */
static int enter_inode(struct changes *changes, const struct node *node, const adopted_names *names,
                       int draft, struct changed_inode **out)
{
	AUTO_CHANGE(changes);
	int status = 0;

	for (size_t i = 0; draft >= 0 && status == 0 && i < names->count; i++) {
		AUTO_CLOSE int folder = find_inode(changes, names->items[i].folder);

		status = folder < 0
		                 ? folder
		                 : upper_publish_draft(changes->root, folder, names->items[i].text,
		                                       i + 1 < names->count);
	}
	if (status < 0 || !(*out = table_add_inode(&changes->table, node->inode, node->mode)))
		return status ?: -ENOMEM;
	(*out)->is_merged = node->covers || !is_on_disk(changes, node);
	if (names->count == 0)
		(*out)->deleted_fd = io_reopen(draft, O_PATH);
	for (size_t i = 0; i < names->count; i++) {
		const struct adopted_name *name = &names->items[i];
		struct changed_name *added =
			table_add_name(name->folder, name->text, true, name->covers);

		if (!added)
			return -ENOMEM;
		table_bind(added, *out);
	}
	return 0;
}

/* A later fdatasync() of the file need not commit its name, and the next mount discards a draft. */
static void sync_names(const struct changes *changes, const adopted_names *names)
{
	for (size_t i = 0; i < names->count; i++) {
		AUTO_CLOSE int found = find_inode(changes, names->items[i].folder);
		AUTO_CLOSE int folder = io_reopen(found, O_RDONLY);

		fsync(folder);
	}
}

static int adopt(struct changes *changes, const struct node *node, enum adoption how,
                 struct changed_inode **out)
{
	adopted_names names = {0};

	if ((*out = table_inode(&changes->table, node->inode)))
		return 0;

	int status = node->is_changed ? -ESTALE : find_names(changes, node, &names);
	bool copies = status == 0 && needs_copy(changes, node, how, names.count);
	AUTO_CLOSE int draft = copies ? make_draft(changes, node, how) : -1;

	if (status == 0)
		status = copies && draft < 0 ? draft
		                             : enter_inode(changes, node, &names, draft, out);
	if (copies && (status < 0 || names.count == 0))
		upper_discard_draft(changes->root);
	else if (copies)
		sync_names(changes, &names);
	free(names.items);
	return status;
}

int changes_adopt(struct changes *changes, const struct node *node, bool is_emptied)
{
	struct changed_inode *inode;

	if (changes_have(changes, node->inode))
		return changes_find(changes, node);

	AUTO_LOCK(&changes->writer);
	return adopt(changes, node, is_emptied ? ADOPT_EMPTY : ADOPT_WHOLE, &inode)
	               ?: find_inode(changes, inode);
}

/* A name that is about to change, in a folder that has been adopted. */
struct slot {
	struct changed_inode *folder;
	int fd; /* of that */
	const char *text;
	bool exists;
	struct node node;
};

static void slot_release(const struct slot *slot)
{
	cleanup_descriptor(&slot->fd);
}
#define AUTO_SLOT __attribute__((cleanup(slot_release))) struct slot

static int open_slot(struct changes *changes, const struct node *folder, const char *text,
                     struct slot *slot)
{
	int status = strlen(text) > MAX_NAME_BYTES
	                     ? -ENAMETOOLONG
	                     : changes_lookup(changes, folder, text, &slot->node);

	slot->text = text;
	slot->exists = status == 0;
	if (status < 0 && status != -ENOENT)
		return status;
	if (merge_is_whiteout(text))
		return -EPERM;
	status = adopt(changes, folder, ADOPT_WHOLE, &slot->folder);
	if (status == 0)
		slot->fd = is_gone(slot->folder) ? -ENOENT : find_inode(changes, slot->folder);
	return status ?: MIN(slot->fd, 0);
}

/* Its entry in the table. One that is made here leads nowhere, so bind it before letting go. */
static struct changed_name *name_of(const struct slot *slot)
{
	return table_name(slot->folder, slot->text)
	               ?: table_add_name(slot->folder, slot->text, slot->exists, slot->exists);
}

int changes_create(struct changes *changes, const struct node *folder, const char *name,
                   struct new_file file, struct node *made)
{
	AUTO_LOCK(&changes->writer);
	AUTO_SLOT slot = {.fd = -1};
	int status = open_slot(changes, folder, name, &slot);

	if (status < 0 || slot.exists || changes->next_number == UINT32_MAX)
		return status ?: slot.exists ? -EEXIST : -ENOSPC;

	AUTO_CHANGE(changes);
	AUTO_CLOSE int fd = upper_create(slot.fd, name, file);

	if (fd < 0)
		return fd;

	struct changed_inode *inode =
		table_add_inode(&changes->table, changes->next_number++, file.mode);
	struct changed_name *entry = inode ? name_of(&slot) : NULL;

	if (!entry)
		return -ENOMEM;
	table_bind(entry, inode);
	*made = node_of(inode);
	return take_descriptor(&fd);
}

int changes_link(struct changes *changes, const struct node *file, const struct node *folder,
                 const char *name)
{
	AUTO_LOCK(&changes->writer);
	AUTO_SLOT slot = {.fd = -1};
	struct changed_inode *inode = NULL;
	int status = open_slot(changes, folder, name, &slot);

	if (status < 0 || slot.exists || S_ISDIR(file->mode))
		return status ?: slot.exists ? -EEXIST : -EPERM;

	AUTO_CLOSE int fd = adopt(changes, file, ADOPT_WHOLE, &inode) ?: find_inode(changes, inode);

	AUTO_CHANGE(changes);
	if (fd < 0 || linkat(AT_FDCWD, io_path(fd).text, slot.fd, name, AT_SYMLINK_FOLLOW) < 0)
		return fd < 0 ? fd : -errno;

	struct changed_name *entry = name_of(&slot);

	if (entry)
		table_bind(entry, inode);
	return entry ? 0 : -ENOMEM;
}

static bool note_entry(void *is_empty, UNUSED const struct node *entry, UNUSED const char *name,
                       UNUSED uint64_t next)
{
	return *(bool *)is_empty = false;
}

/* Checks that what the slot has may go. Gives a descriptor of it, or -ENODATA if it is a lower
 * layer's. */
static int prepare_removal(struct changes *changes, const struct slot *slot, bool is_folder)
{
	struct changed_inode *inode;
	bool is_empty = true;

	if (S_ISDIR(slot->node.mode) != is_folder)
		return is_folder ? -ENOTDIR : -EISDIR;

	int status = is_folder ? changes_list(changes, &slot->node, 0, note_entry, &is_empty) : 0;

	if (status < 0 || !is_empty)
		return status ?: -ENOTEMPTY;
	if (!is_folder && !is_on_disk(changes, &slot->node))
		return -ENODATA;
	return adopt(changes, &slot->node, ADOPT_TO_DELETE, &inode) ?: find_inode(changes, inode);
}

static int hide_lower(const struct slot *slot)
{
	struct changed_name *name = table_name(slot->folder, slot->text);
	int status = !name || name->covers ? upper_add_whiteout(slot->fd, slot->text) : 0;

	if (status == 0 && name)
		name->covers = false;
	return status;
}

/* Makes the name lead to @inode, or nowhere. *@old_fd is of what it led to, and may be taken. */
static int rebind(struct changes *changes, const struct slot *slot, struct changed_inode *inode,
                  int *old_fd)
{
	struct changed_name *name = name_of(slot);

	if (!name)
		return -ENOMEM;

	struct changed_inode *old = name->inode;

	name->covers &= inode != NULL;
	table_bind(name, inode);
	if (old && !table_first_name(old) && changes->keeps_deleted)
		old->deleted_fd = take_descriptor(old_fd);
	else if (old && !table_first_name(old))
		table_drop_inode(&changes->table, old);
	return 0;
}

int changes_remove(struct changes *changes, const struct node *folder, const char *name,
                   bool is_folder)
{
	AUTO_LOCK(&changes->writer);
	AUTO_SLOT slot = {.fd = -1};
	AUTO_CLOSE int old = open_slot(changes, folder, name, &slot)
	                             ?: slot.exists ? prepare_removal(changes, &slot, is_folder)
	                                            : -ENOENT;

	if (old < 0 && old != -ENODATA)
		return old;

	AUTO_CHANGE(changes);
	int status = hide_lower(&slot) ?: is_folder ? upper_clear_whiteouts(slot.fd, name) : 0;

	if (status == 0 && old >= 0 && unlinkat(slot.fd, name, is_folder ? AT_REMOVEDIR : 0) < 0)
		return -errno;
	return status ?: rebind(changes, &slot, NULL, &old);
}

/* The index would look for them under their old paths. */
static int adopt_descendants(struct changes *changes, const struct changed_inode *folder)
{
	struct node own = node_of(folder), entry;
	struct changed_inode *inode;
	char text[MAX_NAME_BYTES + 1];
	int status =
		folder_in_index(changes, &(struct node){.inode = own.inode, .mode = S_IFDIR}, &own);

	for (uint64_t i = 0; status == 0 && i < own.size; i++) {
		status = index_entry(changes->lower.index, &own, i, &entry)
		                 ?: index_name(changes->lower.index, &entry, text);
		if (status == 0 && !table_name(folder, text))
			status = adopt(changes, &entry, ADOPT_WHOLE, &inode);

		const struct changed_name *name = status == 0 ? table_name(folder, text) : NULL;

		if (name && name->inode && name->inode->entry.key == entry.inode &&
		    S_ISDIR(entry.mode))
			status = adopt_descendants(changes, name->inode);
	}
	return status;
}

static int adopt_to_move(struct changes *changes, const struct slot *slot,
                         struct changed_inode **inode)
{
	const struct changed_name *name = table_name(slot->folder, slot->text);

	if (!S_ISDIR(slot->node.mode))
		return adopt(changes, &slot->node, ADOPT_WHOLE, inode);
	if (name ? name->inode->is_merged : slot->node.covers || !is_on_disk(changes, &slot->node))
		return -EXDEV;
	return adopt(changes, &slot->node, ADOPT_WHOLE, inode)
	               ?: adopt_descendants(changes, *inode);
}

/* Whether what @outer has is the folder of @inner, or one above that. */
static bool holds(const struct slot *outer, const struct slot *inner)
{
	for (const struct changed_name *name = table_first_name(inner->folder);
	     name && outer->exists; name = table_first_name(name->folder))
		if (name->inode->entry.key == outer->node.inode)
			return true;
	return false;
}

int changes_rename(struct changes *changes, const struct node *folder, const char *name,
                   const struct node *new_folder, const char *new_name, bool may_replace)
{
	AUTO_LOCK(&changes->writer);
	AUTO_SLOT from = {.fd = -1};
	AUTO_SLOT to = {.fd = -1};
	struct changed_inode *inode = NULL;
	int status = open_slot(changes, folder, name, &from)
	                     ?: open_slot(changes, new_folder, new_name, &to);

	if (status < 0 || !from.exists || (to.exists && !may_replace))
		return status ?: from.exists ? -EEXIST : -ENOENT;
	if (to.exists && to.node.inode == from.node.inode)
		return 0;
	if (holds(&from, &to) || holds(&to, &from))
		return holds(&from, &to) ? -EINVAL : -ENOTEMPTY;

	bool is_folder = S_ISDIR(from.node.mode);
	AUTO_CLOSE int old = to.exists ? prepare_removal(changes, &to, is_folder) : -ENODATA;

	status = old < 0 && old != -ENODATA ? old : adopt_to_move(changes, &from, &inode);
	if (status < 0)
		return status;

	AUTO_CHANGE(changes);
	if (is_folder && to.exists)
		status = hide_lower(&to) ?: upper_clear_whiteouts(to.fd, new_name);
	status = status ?: hide_lower(&from);
	if (status == 0 && renameat(from.fd, name, to.fd, new_name) < 0)
		return -errno;
	return status ?: rebind(changes, &to, inode, &old) ?: rebind(changes, &from, NULL, &old);
}

static bool is_deleted(struct changes *changes, uint32_t number)
{
	AUTO_LOOK(changes);
	const struct changed_inode *inode = table_inode(&changes->table, number);

	return inode && inode->deleted_fd >= 0;
}

void changes_keep_deleted(struct changes *changes)
{
	changes->keeps_deleted = true;
}

/* It must not wait for a copy. */
void changes_forget(struct changes *changes, uint32_t inode)
{
	if (!is_deleted(changes, inode))
		return;

	AUTO_CHANGE(changes);
	if (array_push(&changes->forgotten, inode) < 0 ||
	    pthread_mutex_trylock(&changes->writer) != 0)
		return;
	while (changes->forgotten.count > 0) {
		struct changed_inode *found = table_inode(
			&changes->table, changes->forgotten.items[--changes->forgotten.count]);

		if (found)
			table_drop_inode(&changes->table, found);
	}
	pthread_mutex_unlock(&changes->writer);
}
