/* The footer of an index, checked and in native values. */
#pragma once

#include "image/index.h"

struct section {
	uint64_t offset;
	uint64_t bytes;
};

struct footer {
	struct index_summary summary;
	uint64_t pages_offset;
	uint32_t page_count;
	struct section nodes, names, blocks, disk_order;
};

/* @disk is the end of a file of @file_bytes. The errors are those of index_open(). */
int footer_decode(const struct disk_footer *disk, uint64_t file_bytes, struct footer *footer,
                  struct error *error);

uint64_t footer_checksum(const struct disk_footer *disk);
uint64_t footer_page_checksum(const struct disk_page *page, uint64_t identity, uint64_t number);
