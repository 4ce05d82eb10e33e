/* An input is the fields that begin a footer. It gets a right checksum, and a file of its size. */
#include "image/footer.h"
#include "image/superblock.h"
#include "tests/fuzz/fuzz.h"

static void check_section(const struct footer *footer, struct section section)
{
	uint64_t end;

	CHECK(!__builtin_add_overflow(section.offset, section.bytes, &end));
	CHECK(end <= (uint64_t)footer->page_count * INDEX_PAYLOAD_BYTES);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct disk_footer disk = {.version = le32_of(FORMAT_VERSION), .magic = FORMAT_MAGIC};
	struct superblock superblock;
	struct footer footer;
	struct error error;

	memcpy(&disk, data, MIN(size, sizeof(disk)));
	disk.checksum = le64_of(footer_checksum(&disk));

	uint64_t file_bytes = le64_get(disk.pages_offset) +
	                      le64_get(disk.page_count) * INDEX_PAGE_BYTES + FOOTER_BYTES;

	memcpy(superblock.bytes, disk.superblock, sizeof(superblock.bytes));
	if (superblock_decode(&superblock, file_bytes, &error) == 0)
		CHECK(superblock.tables_offset < superblock.tables_end &&
		      superblock.tables_end <= file_bytes && superblock.block_bytes <= MIB);

	if (footer_decode(&disk, file_bytes, &footer, &error) < 0)
		return 0;
	CHECK(footer.pages_offset < file_bytes && footer.summary.node_count >= 1);
	check_section(&footer, footer.nodes);
	check_section(&footer, footer.names);
	check_section(&footer, footer.blocks);
	check_section(&footer, footer.disk_order);
	return 0;
}
