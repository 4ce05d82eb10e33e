/* Adds to the tree what unpacking an archive would have given, and stores or notes its data. */
#pragma once

#include "pack/packer.h"

/* An operand is unpacked into the root, and an archive that was found into a folder of its name. */
int unpack_archives(struct packer *packer, struct error *error);
