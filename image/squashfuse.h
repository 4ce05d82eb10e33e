/* All that we take from libsquashfuse. */
#pragma once

#include "image/index.h"

/* Returns the unpacked length, or -EIO. Any thread may call. */
int squashfuse_unpack(enum codec codec, const void *stored, size_t stored_bytes, void *unpacked,
                      size_t capacity);

/*
 * The rest reads SquashFS tables, which the library trusts. Damage may crash it, so use it in a
 * process that can be spared, and check what comes back. Failures are -EIO.
 */
struct squashfuse;

struct foreign_inode {
	uint32_t number;
	uint32_t links;
	uint32_t mtime;
	uint16_t mode;
	uint64_t size; /* of a file or a link's target */
	uint64_t device;
};

/* A data block, or a file's tail in a fragment. */
struct foreign_extent {
	uint64_t offset;
	uint32_t stored_bytes; /* 0 for a hole */
	uint32_t skip_bytes;
	bool compressed;
	bool is_fragment;
};

/* NULL on failure. */
struct squashfuse *squashfuse_open(int fd, uint64_t *root_reference);

/* Makes the inode at @reference the current one. */
int squashfuse_inode(struct squashfuse *reader, uint64_t reference, struct foreign_inode *inode);

/* The current link's target, which must fit. */
int squashfuse_target(struct squashfuse *reader, char target[MAX_TARGET_BYTES + 1]);

/* The current file's extents in turn, each a block of the image's size but for the last. */
int squashfuse_next_extent(struct squashfuse *reader, struct foreign_extent *extent);

/* Starts to list the folder at @reference. */
int squashfuse_list(struct squashfuse *reader, uint64_t reference);

/* Gives the length of the next name, which lasts until the next call, or 0 at the end. */
int squashfuse_next_entry(struct squashfuse *reader, const char **name, uint64_t *reference);
