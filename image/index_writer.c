#include "image/index_writer.h"

#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/io.h"
#include "image/footer.h"

#define BATCH_PAGES 64
#define BATCH_PAYLOAD_BYTES ((size_t)BATCH_PAGES * INDEX_PAYLOAD_BYTES)

/*
 * The pages' checksums are seeded with the identity, which is a hash of their content. So the
 * stream is produced twice: once to hash it, once to write it.
 */
struct writer {
	const struct index_source *source;
	const struct index_output *output;
	struct error *error;

	XXH3_state_t *hash; /* NULL in the second pass */
	struct disk_footer footer;
	struct index_summary totals;
	uint64_t stream_bytes;
	uint64_t name_offset;                /* of the next node */
	struct disk_page batch[BATCH_PAGES]; /* the end of the stream */
};

/* Passes on the last @bytes of the stream, which start the batch. */
static int flush(struct writer *writer, size_t bytes)
{
	uint64_t first_page = (writer->stream_bytes - bytes) / INDEX_PAYLOAD_BYTES;
	size_t page_count = DIVIDE_UP(bytes, INDEX_PAYLOAD_BYTES);

	for (size_t i = 0; i < page_count; i++) {
		struct disk_page *page = &writer->batch[i];
		size_t used = MIN(bytes - i * INDEX_PAYLOAD_BYTES, INDEX_PAYLOAD_BYTES);

		memset(page->payload + used, 0, INDEX_PAYLOAD_BYTES - used);
		if (writer->hash)
			XXH3_128bits_update(writer->hash, page->payload, used);
		else
			page->checksum = le64_of(footer_page_checksum(
				page, le64_get(writer->footer.identity[0]), first_page + i));
	}
	if (writer->hash || page_count == 0)
		return 0;
	return writer->output->write(writer->output->context, writer->batch,
	                             page_count * INDEX_PAGE_BYTES, writer->error);
}

static int emit(struct writer *writer, const void *data, size_t length)
{
	int status = 0;

	for (size_t done = 0; status == 0 && done < length;) {
		size_t page = writer->stream_bytes / INDEX_PAYLOAD_BYTES % BATCH_PAGES;
		size_t within = writer->stream_bytes % INDEX_PAYLOAD_BYTES;
		size_t part = MIN(length - done, INDEX_PAYLOAD_BYTES - within);

		memcpy(writer->batch[page].payload + within, (const uint8_t *)data + done, part);
		done += part;
		writer->stream_bytes += part;
		if (writer->stream_bytes % BATCH_PAYLOAD_BYTES == 0)
			status = flush(writer, BATCH_PAYLOAD_BYTES);
	}
	return status;
}

static int source_failed(struct writer *writer, int status)
{
	return error_set(writer->error, status, "cannot build the index");
}

static void add_to_totals(struct index_summary *totals, uint32_t number, const struct node *node)
{
	totals->folder_count += S_ISDIR(node->mode);
	totals->file_count += S_ISREG(node->mode);
	if (S_ISREG(node->mode) && node->inode == number) {
		totals->file_bytes += node->size;
		totals->file_page_count += DIVIDE_UP(node->size, 4096);
	}
}

static int emit_node(struct writer *writer, uint64_t number)
{
	const char *name, *target;
	struct node node = {0};
	int status = writer->source->node(writer->source->context, number, &node, &name, &target);

	if (status < 0)
		return source_failed(writer, status);

	struct disk_node disk = {
		.size = le64_of(node.size),
		.first = le64_of(S_ISLNK(node.mode) ? writer->name_offset + node.name_bytes
	                                            : node.first),
		.name_offset = le40_of(writer->name_offset),
		.name_bytes = node.name_bytes,
		.mode = le16_of(node.mode),
		.mtime = le32_of(node.mtime),
		.parent = le32_of(node.parent),
		.inode = le32_of(node.inode),
		.links = le32_of(node.links),
	};

	writer->name_offset += node.name_bytes + (S_ISLNK(node.mode) ? node.size : 0);
	add_to_totals(&writer->totals, number, &node);
	return emit(writer, &disk, sizeof(disk));
}

static int emit_name(struct writer *writer, uint64_t number)
{
	const char *name = NULL, *target = NULL;
	struct node node = {0};
	int status = writer->source->node(writer->source->context, number, &node, &name, &target);

	if (status < 0)
		return source_failed(writer, status);
	status = emit(writer, name, node.name_bytes);
	return status == 0 && S_ISLNK(node.mode) ? emit(writer, target, node.size) : status;
}

static int emit_block(struct writer *writer, uint64_t record)
{
	struct block block = {0};
	int status = writer->source->block(writer->source->context, record, &block);

	if (status < 0)
		return source_failed(writer, status);

	struct disk_block disk = {
		.offset = le64_of(block.offset),
		.checksum = le64_of(block.checksum),
		.stored_bytes = le32_of(block.stored_bytes),
		.skip_bytes = le24_of(block.skip_bytes),
		.codec = block.codec,
	};

	writer->totals.data_end = MAX(writer->totals.data_end, block.offset + block.stored_bytes);
	return emit(writer, &disk, sizeof(disk));
}

static int emit_file_on_disk(struct writer *writer, uint64_t rank)
{
	uint32_t number;
	int status = writer->source->file_on_disk(writer->source->context, rank, &number);

	if (status < 0)
		return source_failed(writer, status);

	le32 disk = le32_of(number);

	return emit(writer, &disk, sizeof(disk));
}

static int emit_sections(struct writer *writer)
{
	const struct {
		enum section_type type;
		int (*emit)(struct writer *writer, uint64_t number);
		uint64_t count;
	} sections[] = {
		{SECTION_NODES, emit_node, writer->source->node_count},
		{SECTION_NAMES, emit_name, writer->source->node_count},
		{SECTION_BLOCKS, emit_block, writer->source->block_count},
		{SECTION_DISK_ORDER, emit_file_on_disk, writer->source->disk_order_count},
	};

	writer->stream_bytes = writer->name_offset = 0;
	writer->totals = (struct index_summary){0};
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		uint64_t start = writer->stream_bytes;

		for (uint64_t number = 0; number < sections[i].count; number++) {
			int status = sections[i].emit(writer, number);

			if (status < 0)
				return status;
		}
		writer->footer.sections[i] = (struct disk_section){
			.type = le32_of(sections[i].type),
			.offset = le64_of(start),
			.bytes = le64_of(writer->stream_bytes - start),
		};
	}
	return flush(writer, writer->stream_bytes % BATCH_PAYLOAD_BYTES);
}

static int find_identity(struct writer *writer)
{
	XXH3_state_t *hash = XXH3_createState();

	if (!hash)
		return error_no_memory(writer->error);
	XXH3_128bits_reset_withSeed(hash, writer->source->identity_seed);
	XXH3_128bits_update(hash, writer->source->superblock, SQUASHFS_SUPERBLOCK_BYTES);
	writer->hash = hash;

	int status = emit_sections(writer);
	XXH128_hash_t identity = XXH3_128bits_digest(hash);

	XXH3_freeState(TAKE(writer->hash));
	writer->footer.identity[0] = le64_of(identity.low64);
	writer->footer.identity[1] = le64_of(identity.high64);
	return status;
}

static int write_footer(struct writer *writer)
{
	const struct index_source *source = writer->source;
	struct disk_footer *footer = &writer->footer;

	memcpy(footer->superblock, source->superblock, sizeof(footer->superblock));
	footer->pages_offset = le64_of(writer->output->offset);
	footer->page_count = le64_of(DIVIDE_UP(writer->stream_bytes, INDEX_PAYLOAD_BYTES));
	footer->data_end = le64_of(writer->totals.data_end);
	footer->file_count = le64_of(writer->totals.file_count);
	footer->folder_count = le64_of(writer->totals.folder_count);
	footer->file_bytes = le64_of(writer->totals.file_bytes);
	footer->file_page_count = le64_of(writer->totals.file_page_count);
	footer->flags = le32_of(source->flags);
	footer->block_halvings = le32_of(source->block_halvings);
	footer->tables_checksum = le64_of(source->tables_checksum);
	footer->checksum = le64_of(footer_checksum(footer));
	footer->version = le32_of(FORMAT_VERSION);
	memcpy(footer->magic, FORMAT_MAGIC, sizeof(footer->magic));
	return writer->output->write(writer->output->context, footer, sizeof(*footer),
	                             writer->error);
}

int index_write(const struct index_source *source, const struct index_output *output,
                struct error *error)
{
	AUTO_FREE struct writer *writer = calloc(1, sizeof(*writer));

	if (!writer)
		return error_no_memory(error);
	writer->source = source;
	writer->output = output;
	writer->error = error;

	int status = find_identity(writer);

	if (status == 0)
		status = emit_sections(writer);
	return status < 0 ? status : write_footer(writer);
}

static int append_to_file(void *context, const void *data, size_t length, struct error *error)
{
	int fd = *(int *)context;
	off_t end = lseek(fd, 0, SEEK_END);
	int status = end < 0 ? -errno : io_write_at(fd, data, length, end);

	return status < 0 ? error_set(error, status, "cannot write the index") : 0;
}

struct index_output index_output_to_file(int *fd)
{
	return (struct index_output){.context = fd, .write = append_to_file};
}
