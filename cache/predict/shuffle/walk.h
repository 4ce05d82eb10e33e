/* Visits the files that a file_rule names, in its order. */
#pragma once

#include "image/index.h"

#define NO_NODE UINT32_MAX
#define MAX_EXTENSION_BYTES 15

enum listing {
	LISTING_CLASSES,  /* as torchvision's DatasetFolder lists a folder of class folders */
	LISTING_FLAT,     /* sorted(glob("*.EXTENSION")) */
	LISTING_NUMBERED, /* the same files, with 2.pt before 10.pt */
};

struct file_rule {
	uint32_t root;
	enum listing listing;
	char extension[MAX_EXTENSION_BYTES + 1]; /* with its dot; empty for ImageFolder's own set */
};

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
