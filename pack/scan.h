/* Adds what lies in the source folders to the tree. No file is read yet. */
#pragma once

#include "pack/packer.h"

/* Takes the folders from the sources. The tree must be empty. */
int scan_folders(struct packer *packer, struct error *error);
