#include "fs/changes/table.h"

#include <search.h>
#include <stdio.h>
#include <string.h>

static int compare_texts(const void *left, const void *right)
{
	return strcmp(((const struct changed_name *)left)->text,
	              ((const struct changed_name *)right)->text);
}

struct changed_inode *table_inode(const struct change_table *table, uint32_t number)
{
	struct map_entry *entry = map_find(&table->inodes, number);

	return entry ? CONTAINER_OF(entry, struct changed_inode, entry) : NULL;
}

struct changed_name *table_name(const struct changed_inode *folder, const char *text)
{
	struct changed_name **found =
		tfind(&(struct changed_name){.text = text}, &folder->by_text, compare_texts);

	return found ? *found : NULL;
}

struct changed_name *table_first_name(const struct changed_inode *inode)
{
	return list_is_empty(&inode->names)
	               ? NULL
	               : CONTAINER_OF(inode->names.next, struct changed_name, link);
}

struct changed_inode *table_add_inode(struct change_table *table, uint32_t number, mode_t type)
{
	AUTO_FREE struct changed_inode *inode = malloc(sizeof(*inode));

	if (!inode)
		return NULL;
	*inode = (struct changed_inode){
		.entry.key = number, .type = type & S_IFMT, .deleted_fd = -1};
	list_init(&inode->names);
	return map_insert(&table->inodes, &inode->entry) < 0 ? NULL : TAKE(inode);
}

struct changed_name *table_add_name(struct changed_inode *folder, const char *text,
                                    bool is_in_index, bool covers)
{
	AUTO_FREE struct changed_name *name = malloc(sizeof(*name) + strlen(text) + 1);

	assert(S_ISDIR(folder->type) && !table_name(folder, text));
	if (!name || array_reserve(&folder->added, folder->added.count + !is_in_index) < 0)
		return NULL;
	*name = (struct changed_name){memcpy(name + 1, text, strlen(text) + 1), folder,
	                              .is_in_index = is_in_index, .covers = covers,
	                              .position = folder->added.count};
	list_init(&name->link);
	if (!tsearch(name, &folder->by_text, compare_texts))
		return NULL;
	if (!is_in_index)
		folder->added.items[folder->added.count++] = name;
	return TAKE(name);
}

void table_bind(struct changed_name *name, struct changed_inode *inode)
{
	struct changed_inode *folder = name->folder;

	list_remove(&name->link);
	name->inode = inode;
	if (inode)
		list_append(&inode->names, &name->link);
	if (inode || name->is_in_index)
		return;
	tdelete(name, &folder->by_text, compare_texts);
	folder->added.items[name->position] = NULL;
	while (folder->added.count && !folder->added.items[folder->added.count - 1])
		folder->added.count--;
	free(name);
}

static void free_inode(struct map_entry *entry)
{
	struct changed_inode *inode = CONTAINER_OF(entry, struct changed_inode, entry);

	tdestroy(inode->by_text, free);
	cleanup_descriptor(&inode->deleted_fd);
	free(inode->added.items);
	free(inode);
}

void table_drop_inode(struct change_table *table, struct changed_inode *inode)
{
	assert(list_is_empty(&inode->names) && inode->added.count == 0);
	map_remove(&table->inodes, &inode->entry);
	free_inode(&inode->entry);
}

void table_clear(struct change_table *table)
{
	map_clear(&table->inodes, free_inode);
}

int table_path(const struct changed_inode *inode, char path[PATH_MAX])
{
	const struct changed_name *name = table_first_name(inode);

	if (!name) {
		memcpy(path, ".", sizeof("."));
		return inode->entry.key == ROOT_NODE ? 0 : -ENOENT;
	}

	int status = table_path(name->folder, path);
	size_t length = name->folder->entry.key == ROOT_NODE ? 0 : strlen(path);

	if (status == 0 && snprintf(path + length, PATH_MAX - length, "%s%s", length ? "/" : "",
	                            name->text) >= (int)(PATH_MAX - length))
		return -ENAMETOOLONG;
	return status;
}
