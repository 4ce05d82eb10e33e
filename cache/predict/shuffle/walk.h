/* Visits the files that a file_rule names, in its order. */
#pragma once

#include "cache/predict/shuffle/file_list.h"

struct walk;

struct walk_file {
	uint32_t node;   /* as it is opened; NO_NODE for a link that leads out of the image */
	uint32_t folder; /* where its name is */
	bool is_alias;   /* the name is not that node's own */
};

struct walk *walk_new(struct index *index, const struct file_rule *rule);
void walk_free(struct walk *walk);
size_t walk_bytes(const struct walk *walk);

/* Looks at one more name. Gives 1 with a file, 0 without, -ENOENT at the end, or an error. */
int walk_next(struct walk *walk, struct walk_file *file);

bool has_image_extension(const char *name);

/* Replaces a symbolic link by what it leads to, or gives -ENOENT. Other nodes stay as they are. */
int follow_link(struct index *index, struct node *node);
