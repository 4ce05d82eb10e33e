/* The bytes of SquashFS 4.0, as far as stridefs meets them. */
#pragma once

#include <assert.h>

#include "base/endian.h"

#define SQUASH_MAGIC 0x73717368
#define SQUASH_NO_TABLE UINT64_MAX
#define SQUASH_NO_FRAGMENT UINT32_MAX
#define SQUASH_NO_XATTR UINT32_MAX

/* A loop device drops a last partial sector, so an image is padded to a multiple of this. */
#define SQUASH_PADDING_BYTES 4096

enum squash_flag {
	SQUASH_DEDUPLICATED = 0x40,
	SQUASH_NO_XATTRS = 0x200,
};

struct squash_superblock {
	le32 magic;
	le32 inode_count;
	le32 creation_time;
	le32 block_bytes;
	le32 fragment_count;
	le16 compressor; /* enum codec */
	le16 block_log;
	le16 flags;
	le16 id_count;
	le16 major_version;
	le16 minor_version;
	le64 root_inode;
	le64 bytes_used;
	le64 id_list;
	le64 xattr_table;
	le64 inode_table;
	le64 directory_table;
	le64 fragment_list;
	le64 export_list;
};
static_assert(sizeof(struct squash_superblock) == 96, "fixed by SquashFS 4.0");

/*
 * A table is cut into pieces, each stored behind a le16 of its length. A reference into a table
 * is (offset of the stored piece) << 16 | (offset in the unpacked piece).
 */
#define SQUASH_PIECE_BYTES 8192
#define SQUASH_PIECE_IS_RAW 0x8000

/* A data block's size word is its stored length with this flag. A word of 0 is a hole. */
#define SQUASH_BLOCK_IS_RAW 0x1000000

enum squash_type {
	SQUASH_FOLDER = 1,
	SQUASH_FILE = 2,
	SQUASH_LINK = 3,
	SQUASH_LARGE_FOLDER = 8,
	SQUASH_LARGE_FILE = 9,
};

struct squash_inode {
	le16 type;
	le16 permissions;
	le16 owner; /* this and the group are positions in the id table */
	le16 group;
	le32 mtime;
	le32 number; /* from 1 */
};

/* A listing's size counts this much for "." and "..", which are not stored. */
#define SQUASH_LISTING_EXTRA_BYTES 3

struct squash_folder {
	struct squash_inode inode;
	le32 listing_piece;
	le32 links;
	le16 listing_bytes;
	le16 listing_offset;
	le32 parent_number;
};
static_assert(sizeof(struct squash_folder) == 32, "fixed by SquashFS 4.0");

/* Followed by index_count index entries. */
struct squash_large_folder {
	struct squash_inode inode;
	le32 links;
	le32 listing_bytes;
	le32 listing_piece;
	le32 parent_number;
	le16 index_count;
	le16 listing_offset;
	le32 xattr;
};
static_assert(sizeof(struct squash_large_folder) == 40, "fixed by SquashFS 4.0");

/* Lets a lookup skip to a run of a long listing. Followed by the run's first name. */
struct squash_index_entry {
	le32 run_offset; /* from the listing's start */
	le32 run_piece;
	le32 name_bytes_less_one;
};

/* Both kinds of file are followed by a le32 size word for each block outside a fragment. */
struct squash_file {
	struct squash_inode inode;
	le32 start;
	le32 fragment;
	le32 fragment_offset;
	le32 size;
};
static_assert(sizeof(struct squash_file) == 32, "fixed by SquashFS 4.0");

struct squash_large_file {
	struct squash_inode inode;
	le64 start;
	le64 size;
	le64 hole_bytes;
	le32 links;
	le32 fragment;
	le32 fragment_offset;
	le32 xattr;
};
static_assert(sizeof(struct squash_large_file) == 56, "fixed by SquashFS 4.0");

/* Followed by the target. */
struct squash_link {
	struct squash_inode inode;
	le32 links;
	le32 target_bytes;
};

/* A listing is a series of runs: entries whose inodes start in one piece of the inode table. */
#define SQUASH_RUN_ENTRIES 256

struct squash_run {
	le32 entries_less_one;
	le32 inode_piece;
	le32 base_number;
};

/* Followed by the name. */
struct squash_entry {
	le16 inode_offset;
	le16 number_from_base; /* signed */
	le16 type;             /* never a large one */
	le16 name_bytes_less_one;
};

struct squash_fragment {
	le64 start;
	le32 size_word;
	le32 unused;
};
static_assert(sizeof(struct squash_fragment) == 16, "fixed by SquashFS 4.0");
