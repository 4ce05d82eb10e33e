/* Which symbolic links of a source folder stay links, so that the mount reads as the source did. */
#pragma once

#include "pack/packer.h"

/* Whether the text of a link's target is enough to tell that it leads out of the tree. */
bool links_leaves_tree(const struct tree *tree, uint32_t entry);

/*
 * Sets *@replace if the link has to be stored as what it points to, which @target then describes.
 * A link that loops or leads nowhere is named in a warning, and stays.
 */
int links_check(struct packer *packer, uint32_t entry, bool *replace, struct stat *target,
                struct error *error);
