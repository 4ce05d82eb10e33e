/* Adds to the tree what unpacking an archive would have given, and stores or notes its data. */
#pragma once

#include "pack/packer.h"

/* An operand is unpacked into the root, and an archive that was found into a folder of its name. */
int unpack_archives(struct packer *packer, struct error *error);

/* Whether a regular file is to be unpacked. @is_alone: it is the only source. */
bool unpack_is_archive(struct packer *packer, const char *path, uint64_t size, bool is_alone);
