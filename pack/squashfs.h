/* The SquashFS tables, which let the kernel and other tools read an image without our index. */
#pragma once

#include "image/squashfs.h"
#include "pack/packer.h"

/* Appends the tables and the padding. @superblock and @checksum bind the index to them. */
int squashfs_write(struct packer *packer, const uint32_t *disk_order, uint32_t count,
                   struct squash_superblock *superblock, uint64_t *checksum, struct error *error);
