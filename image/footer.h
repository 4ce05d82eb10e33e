/* The footer of an index, checked and in native values. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "image/format.h"

#define COUNTED_PAGE_BYTES 4096 /* the unit of file_page_count, on any machine */

struct index_summary {
	uint64_t identity[2];
	uint8_t superblock[SQUASHFS_SUPERBLOCK_BYTES];
	uint64_t tables_checksum;
	uint32_t version;
	uint32_t node_count;
	uint32_t disk_order_count;
	uint64_t block_count;
	uint64_t file_count;
	uint64_t folder_count;
	uint64_t file_bytes;
	uint64_t file_page_count;
	uint64_t data_end;
	uint64_t stored_bytes; /* data_end, but for the gaps between loose files */
	uint64_t index_bytes;
	uint64_t whiteout_count;
	int64_t listed_time;
	uint8_t block_halvings;
	bool foreign;
	bool is_loose;
	bool has_checksums;
	bool has_source_order;
};

struct section {
	uint64_t offset;
	uint64_t bytes;
};

struct footer {
	struct index_summary summary;
	uint64_t pages_offset;
	uint32_t page_count;
	struct section nodes, names, blocks, disk_order, source_order, places;
};

/* @disk is the end of a file of @file_bytes. It gives -ENOMSG if that is no footer at all. */
int footer_decode(const struct disk_footer *disk, uint64_t file_bytes, struct footer *footer,
                  struct error *error);

uint64_t footer_checksum(const struct disk_footer *disk);
uint64_t footer_page_checksum(const struct disk_page *page, uint64_t identity, uint64_t number);
