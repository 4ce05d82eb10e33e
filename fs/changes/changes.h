/*
 * The writable layer. What its folder held at the mount is the index's last layer, and is served
 * and foreseen like any other. What is changed after that is *adopted*: copied up into the folder
 * unless it is there, noted in a table that overrides the index, and from then on served directly.
 *
 * Any thread may call. Results are 0 or a descriptor, or the negative errno that a program is to
 * get.
 */
#pragma once

#include "fs/changes/upper.h"
#include "image/index.h"

struct changes;

/* Before the folder is listed. */
int changes_open(const char *folder, struct changes **out, struct error *error);
void changes_close(struct changes *changes);

struct lower_layers {
	struct index *index;
	uint8_t own_layer; /* in that index */
	bool lists_as_source;
	void *context;
	/* Writes all of a file of the index to @fd. */
	int (*copy)(void *context, const struct node *file, int fd);
};

int changes_attach(struct changes *changes, struct lower_layers lower);

/* For looking. These see both the table and the index. */

bool changes_have(struct changes *changes, uint32_t inode);
int changes_node(struct changes *changes, uint32_t number, struct node *node);
int changes_lookup(struct changes *changes, const struct node *folder, const char *name,
                   struct node *node);
int changes_path(struct changes *changes, const struct node *node, char path[PATH_MAX]);

/* @next is the position after this entry's. Positions may have gaps. False ends the listing. */
typedef bool entry_visitor(void *context, const struct node *entry, const char *name,
                           uint64_t next);
int changes_list(struct changes *changes, const struct node *folder, uint64_t position,
                 entry_visitor *visit, void *context);

/* An O_PATH descriptor of the node in the folder, or -ENODATA if only a lower layer has it. */
int changes_find(struct changes *changes, const struct node *node);
int changes_stat(struct changes *changes, const struct node *node, struct stat *attributes);

/* For changing. */

/* As changes_find(), once the node has been adopted. @is_emptied spares copying a file's bytes. */
int changes_adopt(struct changes *changes, const struct node *node, bool is_emptied);

/* Gives what upper_create() does. */
int changes_create(struct changes *changes, const struct node *folder, const char *name,
                   struct new_file file, struct node *made);
int changes_link(struct changes *changes, const struct node *file, const struct node *folder,
                 const char *name);
int changes_remove(struct changes *changes, const struct node *folder, const char *name,
                   bool is_folder);

/* Gives -EXDEV for a folder that a lower layer has. */
int changes_rename(struct changes *changes, const struct node *folder, const char *name,
                   const struct node *new_folder, const char *new_name, bool may_replace);

/* From now on a deleted inode stays, until changes_forget() says that nobody has it open. */
void changes_keep_deleted(struct changes *changes);
void changes_forget(struct changes *changes, uint32_t inode);
