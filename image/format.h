/*
 * The bytes of a stridefs index, format 1. docs/format.md explains them.
 *
 *   SquashFS superblock | file data | SquashFS tables | padding | index pages | footer
 *
 * The index of a foreign image is the pages and the footer alone, in a file of its own.
 */
#pragma once

#include <assert.h>

#include "base/endian.h"

#define FORMAT_VERSION 1
#define FORMAT_MAGIC "stridefs"

#define SQUASHFS_SUPERBLOCK_BYTES 96

/*
 * Block record k of a file gives the file's bytes from k * BLOCK_BYTES on. Only a foreign image
 * with smaller blocks has a smaller step: see block_halvings.
 */
#define BLOCK_BYTES 65536
#define MAX_BLOCK_HALVINGS 4
/* What one stored block may unpack to. Only foreign images go above BLOCK_BYTES. */
#define MAX_UNPACKED_BYTES 1048576

/* In a layer, this before a name hides that name in the layers below. */
#define WHITEOUT_PREFIX ".wh."
/* These are no whiteouts, and are hidden too. The opaque mark hides all of its folder below. */
#define LAYER_MARK_PREFIX WHITEOUT_PREFIX WHITEOUT_PREFIX
#define OPAQUE_MARK LAYER_MARK_PREFIX ".opq"

#define MAX_NAME_BYTES 255
#define MAX_TARGET_BYTES 4095

/* The sections form one byte stream, which is cut into pages. The last is padded with zeros. */
#define INDEX_PAGE_BYTES 16384
#define INDEX_PAYLOAD_BYTES (INDEX_PAGE_BYTES - 8)

struct disk_page {
	uint8_t payload[INDEX_PAYLOAD_BYTES];
	le64 checksum; /* XXH3-64 of the payload, seeded with identity[0] + the page's number */
};

enum section_type {
	SECTION_NODES = 1,        /* disk_node; the root is node 0 */
	SECTION_NAMES = 2,        /* names and link targets, without terminators */
	SECTION_BLOCKS = 3,       /* disk_block */
	SECTION_DISK_ORDER = 4,   /* le32 node of each non-empty inode, by offset of its data */
	SECTION_SOURCE_ORDER = 5, /* optional: an le32 for each node, or none if all is sorted */
	SECTION_PLACES = 6,       /* with FOOTER_LOOSE: a disk_place for each node */
};

/*
 * One name in the tree. A folder's entries are consecutive nodes, sorted by unsigned bytes.
 * Folders take their turns depth first, so all that lies below one is a range of nodes too.
 */
struct disk_node {
	le64 size;  /* file: bytes; folder: entries; link: bytes of the target */
	le64 first; /* file: block record; folder: node; link: offset in the names; device: dev_t */
	le40 name_offset;
	uint8_t name_bytes;
	le16 mode; /* type and permissions, as in st_mode */
	le32 mtime;
	le32 parent;
	le32 inode; /* the lowest node among this one's hard links */
	le32 links;
};
static_assert(sizeof(struct disk_node) == 40, "fixed by format 1");

/* The compressors keep their SquashFS numbers. */
enum codec {
	CODEC_RAW = 0,
	CODEC_ZLIB = 1,
	CODEC_LZO = 3,
	CODEC_XZ = 4,
	CODEC_LZ4 = 5,
	CODEC_ZSTD = 6,
	CODEC_HOLE = 255,
};

/*
 * Where up to BLOCK_BYTES of one inode are stored. Every inode has records of its own, but many
 * may name the same stored bytes: duplicates, the members of a fragment, the parts of a large
 * foreign block. A raw record names exactly its own bytes, and a hole names none.
 */
struct disk_block {
	le64 offset;
	le64 checksum; /* XXH3-64 of the stored bytes */
	le32 stored_bytes;
	le24 skip_bytes; /* unpacked bytes that come before this record's */
	uint8_t codec;
};
static_assert(sizeof(struct disk_block) == 24, "fixed by format 1");

/* Stands for all of a loose file's block records: they are raw, and follow each other. */
struct disk_place {
	le64 offset;
	le32 stamp; /* of the version that was listed */
};

struct disk_section {
	le32 type; /* 0: unused slot; an unknown type is skipped */
	le32 unused;
	le64 offset; /* in the stream of payloads */
	le64 bytes;
};

enum footer_flag {
	FOOTER_FOREIGN = 1 << 0,      /* the index lies apart from its image */
	FOOTER_NO_CHECKSUMS = 1 << 1, /* the blocks' checksums are unset */
	FOOTER_LOOSE = 1 << 2,        /* a listing of loose files, which no image holds */
};

#define FOOTER_BYTES 4096
#define FOOTER_SECTIONS 32

/* The root page. Magic and version end the file in every format. */
struct disk_footer {
	le64 identity[2]; /* XXH3-128 of the superblock, then the sections: low, high */
	uint8_t superblock[SQUASHFS_SUPERBLOCK_BYTES]; /* of the image that the index describes */
	le64 tables_checksum; /* XXH3-64 of the SquashFS tables; 0 if unknown */
	le64 pages_offset;    /* where the first index page lies in this file */
	le64 page_count;
	le64 data_end;        /* no block reaches past this offset of the image */
	le64 file_count;      /* regular files, each hard link counted */
	le64 folder_count;    /* the root included */
	le64 file_bytes;      /* the inodes' sizes added up */
	le64 file_page_count; /* the same with each rounded up to pages of 4 KiB */
	le32 flags;
	le32 block_halvings; /* a block record covers BLOCK_BYTES >> this */
	struct disk_section sections[FOOTER_SECTIONS];
	le64 loose_block_count; /* these two with FOOTER_LOOSE */
	le64 listed_time;
	le64 whiteout_count; /* names that begin with WHITEOUT_PREFIX; 0 if that is unknown */
	uint8_t zeros[3100];
	le64 checksum; /* XXH3-64 of the footer up to here */
	le32 version;
	uint8_t magic[8];
};
static_assert(sizeof(struct disk_footer) == FOOTER_BYTES, "fixed by format 1");
