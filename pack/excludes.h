/* The patterns of --exclude, which read as those of .gitignore do. All zeros excludes nothing. */
#pragma once

#include "pack/warnings.h"

struct exclude {
	const char *typed;
	char *glob;
	bool is_path; /* matched against the path from the image's root, not the name */
	bool folders_only;
	bool used;
};

struct excludes {
	ARRAY(struct exclude) patterns;
};

/* @typed must outlive @excludes. */
int excludes_add(struct excludes *excludes, const char *typed, struct error *error);

bool excludes_match(struct excludes *excludes, const struct tree *tree, uint32_t parent,
                    const char *name, size_t name_bytes, bool is_folder);

void excludes_warn_of_unused(const struct excludes *excludes, struct warnings *warnings);
void excludes_release(struct excludes *excludes);
