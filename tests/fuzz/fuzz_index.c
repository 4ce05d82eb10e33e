/*
 * An input is the start of a footer and then a stream. They replace the index of the format 1
 * fixture, under right checksums, and the image is opened, verified, queried and merged.
 */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/io.h"
#include "image/footer.h"
#include "image/verify.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/memory_store.h"
#include "tests/fuzz/tree.h"

#define HEAD_BYTES offsetof(struct disk_footer, sections[5])
#define SQUASHFS_BYTES 4096

/* The stream starts near the first page's end, so that records straddle two pages. */
#define STREAM_START (INDEX_PAYLOAD_BYTES - 100)

static struct {
	uint8_t squashfs[SQUASHFS_BYTES];
	struct disk_page pages[2];
	struct disk_footer footer;
} file;

static void load_fixture(void)
{
	AUTO_CLOSE int fd = open("tests/data/format1.sqfs", O_RDONLY);

	CHECK(io_read_at(fd, file.squashfs, sizeof(file.squashfs), 0) == 0);
	memory_store_set((const uint8_t *)&file, sizeof(file));
}

static void forge(const uint8_t *data, size_t size)
{
	static uint8_t stream[ARRAY_SIZE(file.pages) * INDEX_PAYLOAD_BYTES];
	struct disk_footer *footer = &file.footer;

	*footer = (struct disk_footer){.version = le32_of(FORMAT_VERSION), .magic = FORMAT_MAGIC};
	memcpy(footer, data, HEAD_BYTES);
	footer->pages_offset = le64_of(SQUASHFS_BYTES);
	footer->page_count = le64_of(ARRAY_SIZE(file.pages));
	for (size_t i = 0; i < FOOTER_SECTIONS; i++)
		footer->sections[i].offset =
			le64_of(le64_get(footer->sections[i].offset) + STREAM_START);
	footer->checksum = le64_of(footer_checksum(footer));

	memset(stream, 0, sizeof(stream));
	memcpy(stream + STREAM_START, data + HEAD_BYTES,
	       MIN(size - HEAD_BYTES, sizeof(stream) - STREAM_START));
	for (size_t i = 0; i < ARRAY_SIZE(file.pages); i++) {
		memcpy(file.pages[i].payload, stream + i * INDEX_PAYLOAD_BYTES,
		       INDEX_PAYLOAD_BYTES);
		file.pages[i].checksum = le64_of(
			footer_page_checksum(&file.pages[i], le64_get(footer->identity[0]), i));
	}
}

/* In an image that passed verification, every node must be found again by its path. */
static void query(struct index *index, uint32_t number, bool verified)
{
	char path[PATH_MAX];
	struct node node, found;
	uint32_t first, end;

	if (index_node(index, number, &node) < 0) {
		CHECK(!verified);
		return;
	}
	if (index_descendants(index, &node, &first, &end) == 0)
		CHECK(first <= end && end <= index_summary(index)->node_count);
	if (index_path(index, number, path) < 0)
		return;

	int status = index_resolve(index, path, &found);

	CHECK(path[0] != '/' && !strstr(path, "/../"));
	if (verified && !S_ISLNK(node.mode))
		CHECK(status == 0 && found.number == number);
}

/* Between two others, and as the base. */
static void query_as_layer(struct index *index, bool verified)
{
	struct index *const orders[] = {fuzz_tree(), index, fuzz_tree(), index};

	for (size_t first = 0; first < 2; first++) {
		AUTO(index) merged = NULL;

		if (index_open_layers(orders + first, 3, &merged, &(struct error){0}) < 0) {
			CHECK(!verified);
			continue;
		}
		for (uint32_t number = 0; number < MIN(index_summary(merged)->node_count, 1000);
		     number++)
			query(merged, number, verified);
	}
}

static void ignore(UNUSED const struct verify_result *so_far, UNUSED enum damage damage,
                   UNUSED const char *path)
{
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(image) image = NULL;
	struct verify_result result;
	struct error error;

	if (size < HEAD_BYTES)
		return -1;
	if (file.squashfs[0] == 0)
		load_fixture();
	forge(data, size);
	if (image_open("input", &(struct store_options){0}, &image, &error) < 0)
		return 0;

	bool verified = verify_image(image, &(struct verify_options){64 * MIB, NULL, ignore},
	                             &result, &error) == 0 &&
	                !result.index_damaged;

	for (uint32_t number = 0; number < index_summary(image->index)->node_count; number++)
		query(image->index, number, verified);
	query_as_layer(image->index, verified);
	return 0;
}
