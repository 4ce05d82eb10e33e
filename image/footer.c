#include "image/footer.h"

#include <string.h>
#include <xxhash.h>

uint64_t footer_checksum(const struct disk_footer *disk)
{
	return XXH3_64bits(disk, offsetof(struct disk_footer, checksum));
}

uint64_t footer_page_checksum(const struct disk_page *page, uint64_t identity, uint64_t number)
{
	return XXH3_64bits_withSeed(page->payload, sizeof(page->payload), identity + number);
}

/* True if there is exactly one section of @type, of whole records, inside the pages. */
static bool find_section(const struct disk_footer *disk, enum section_type type,
                         size_t record_bytes, struct section *section)
{
	uint64_t stream_bytes = le64_get(disk->page_count) * INDEX_PAYLOAD_BYTES;
	int found = 0;

	for (size_t i = 0; i < FOOTER_SECTIONS; i++) {
		if (le32_get(disk->sections[i].type) != type)
			continue;
		section->offset = le64_get(disk->sections[i].offset);
		section->bytes = le64_get(disk->sections[i].bytes);
		found++;
	}
	return found == 1 && section->offset <= stream_bytes &&
	       section->bytes <= stream_bytes - section->offset &&
	       section->bytes % record_bytes == 0;
}

static bool decode_sections(const struct disk_footer *disk, struct footer *footer)
{
	if (!find_section(disk, SECTION_NODES, sizeof(struct disk_node), &footer->nodes) ||
	    !find_section(disk, SECTION_NAMES, 1, &footer->names) ||
	    !find_section(disk, SECTION_BLOCKS, sizeof(struct disk_block), &footer->blocks) ||
	    !find_section(disk, SECTION_DISK_ORDER, sizeof(le32), &footer->disk_order))
		return false;

	uint64_t node_count = footer->nodes.bytes / sizeof(struct disk_node);
	uint64_t disk_order_count = footer->disk_order.bytes / sizeof(le32);

	footer->summary.has_source_order =
		find_section(disk, SECTION_SOURCE_ORDER, sizeof(le32), &footer->source_order);
	if (!footer->summary.has_source_order)
		footer->source_order = (struct section){0};
	footer->summary.node_count = node_count;
	footer->summary.disk_order_count = disk_order_count;
	footer->summary.block_count = footer->blocks.bytes / sizeof(struct disk_block);
	if (footer->summary.is_loose) {
		footer->summary.block_count = le64_get(disk->loose_block_count);
		footer->summary.stored_bytes = footer->summary.file_bytes;
		if (!find_section(disk, SECTION_PLACES, sizeof(struct disk_place),
		                  &footer->places) ||
		    footer->summary.block_count > INT64_MAX / BLOCK_BYTES)
			return false;
	}
	return node_count >= 1 && node_count < UINT32_MAX && disk_order_count < node_count;
}

static struct index_summary decode_summary(const struct disk_footer *disk)
{
	return (struct index_summary){
		.identity = {le64_get(disk->identity[0]), le64_get(disk->identity[1])},
		.tables_checksum = le64_get(disk->tables_checksum),
		.version = le32_get(disk->version),
		.file_count = le64_get(disk->file_count),
		.folder_count = le64_get(disk->folder_count),
		.file_bytes = le64_get(disk->file_bytes),
		.file_page_count = le64_get(disk->file_page_count),
		.data_end = le64_get(disk->data_end),
		.stored_bytes = le64_get(disk->data_end),
		.whiteout_count = le64_get(disk->whiteout_count),
		.listed_time = (int64_t)le64_get(disk->listed_time),
		.index_bytes = le64_get(disk->page_count) * INDEX_PAGE_BYTES + FOOTER_BYTES,
		.block_halvings = le32_get(disk->block_halvings),
		.foreign = le32_get(disk->flags) & FOOTER_FOREIGN,
		.is_loose = le32_get(disk->flags) & FOOTER_LOOSE,
		.has_checksums = !(le32_get(disk->flags) & FOOTER_NO_CHECKSUMS),
	};
}

/* Callers size their tables by these totals. */
static bool totals_are_possible(const struct footer *footer)
{
	const struct index_summary *summary = &footer->summary;

	return summary->file_count < summary->node_count && summary->folder_count >= 1 &&
	       summary->folder_count <= summary->node_count - summary->file_count &&
	       summary->file_bytes <= summary->block_count * BLOCK_BYTES &&
	       summary->file_page_count <=
	               summary->block_count * (BLOCK_BYTES / COUNTED_PAGE_BYTES) &&
	       summary->data_end <=
	               (summary->foreign || summary->is_loose ? INT64_MAX : footer->pages_offset);
}

int footer_decode(const struct disk_footer *disk, uint64_t file_bytes, struct footer *footer,
                  struct error *error)
{
	uint32_t version = le32_get(disk->version);
	uint64_t page_count = le64_get(disk->page_count);
	uint64_t pages_offset = le64_get(disk->pages_offset);

	if (memcmp(disk->magic, FORMAT_MAGIC, sizeof(disk->magic)) != 0)
		return error_say(error, -ENOMSG, "it does not end in a stridefs index");
	if (version > FORMAT_VERSION)
		return error_say(
			error, -EPROTONOSUPPORT,
			"it has format %u, and this stridefs reads up to format %u; use a newer stridefs",
			version, FORMAT_VERSION);
	if (version == 0 || le64_get(disk->checksum) != footer_checksum(disk))
		return error_say(error, -EIO,
		                 "the index is damaged: its footer fails its checksum");
	if (page_count >= UINT32_MAX || pages_offset > file_bytes ||
	    page_count * INDEX_PAGE_BYTES + FOOTER_BYTES != file_bytes - pages_offset)
		return error_say(error, -EIO,
		                 "it is damaged: bytes are missing or were added before its end");

	*footer = (struct footer){
		.summary = decode_summary(disk),
		.pages_offset = pages_offset,
		.page_count = page_count,
	};
	memcpy(footer->summary.superblock, disk->superblock, sizeof(disk->superblock));
	if (le32_get(disk->block_halvings) > MAX_BLOCK_HALVINGS || !decode_sections(disk, footer) ||
	    !totals_are_possible(footer))
		return error_say(error, -EIO,
		                 "the index is damaged: its footer contradicts itself");
	return 0;
}
