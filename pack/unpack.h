/* Adds to the tree what unpacking an archive would have given, and stores or notes its data. */
#pragma once

#include "pack/packer.h"

#define MAX_NESTING 8

/* Unpacks a source into the image's root. "-" is standard input. */
int unpack_source(struct packer *packer, const char *path, struct error *error);

/* Unpacks into a folder that is named after the archive. */
int unpack_found(struct packer *packer, const struct found_archive *found, struct error *error);

/* Names the links among the entries from @first on that will not resolve in the image. */
void unpack_warn_of_links(struct packer *packer, uint32_t first);
