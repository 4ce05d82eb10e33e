/*
 * The pages' checksums are seeded with the identity, which is a hash of their content. So the
 * stream is produced twice: once to hash it, once to write it.
 */
#include "image/index_writer.h"

#include <string.h>
#include <xxhash.h>

struct writer {
	const struct index_source *source;
	struct output *output;
	struct error *error;
	int status; /* the first failure, after which nothing more is written */

	XXH3_state_t *hash;      /* NULL in the second pass */
	uint64_t *first_records; /* by node */
	struct disk_footer footer;
	struct index_summary totals;
	uint64_t stream_bytes;
	struct disk_page page; /* the end of the stream */
};

/* Passes on the last @bytes of the stream, which start the page. */
static void end_page(struct writer *writer, size_t bytes)
{
	struct disk_page *page = &writer->page;

	if (writer->hash) {
		XXH3_128bits_update(writer->hash, page->payload, bytes);
	} else if (bytes > 0 && writer->status == 0) {
		memset(page->payload + bytes, 0, INDEX_PAYLOAD_BYTES - bytes);
		page->checksum = le64_of(
			footer_page_checksum(page, le64_get(writer->footer.identity[0]),
		                             (writer->stream_bytes - bytes) / INDEX_PAYLOAD_BYTES));
		writer->status = output_append(writer->output, page, sizeof(*page), writer->error);
	}
}

static void emit(struct writer *writer, const void *data, size_t length)
{
	for (size_t done = 0; done < length;) {
		size_t within = writer->stream_bytes % INDEX_PAYLOAD_BYTES;
		size_t part = MIN(length - done, INDEX_PAYLOAD_BYTES - within);

		memcpy(writer->page.payload + within, (const uint8_t *)data + done, part);
		done += part;
		writer->stream_bytes += part;
		if (within + part == INDEX_PAYLOAD_BYTES)
			end_page(writer, INDEX_PAYLOAD_BYTES);
	}
}

/* Whether to go on, after the source has given @status. */
static bool is_well(struct writer *writer, int status)
{
	if (status < 0 && writer->status == 0)
		writer->status = error_set(writer->error, status, "cannot build the index");
	return writer->status == 0;
}

/* False behind the last node, and after a failure. */
static bool get_node(struct writer *writer, uint32_t number, struct node *node, const char **name,
                     const char **target)
{
	const struct index_source *source = writer->source;

	return number < source->node_count &&
	       is_well(writer, source->node(source->context, number, node, name, target));
}

static void emit_nodes(struct writer *writer)
{
	struct index_summary *totals = &writer->totals;
	const char *name, *target;
	uint64_t name_offset = 0;
	struct node node;

	for (uint32_t number = 0; get_node(writer, number, &node, &name, &target); number++) {
		if (node_has_data(&node)) {
			writer->first_records[number] = totals->block_count;
			totals->block_count += node_block_count(&node);
			totals->file_bytes += node.size;
			totals->file_page_count += DIVIDE_UP(node.size, COUNTED_PAGE_BYTES);
		}
		totals->folder_count += S_ISDIR(node.mode);
		totals->whiteout_count +=
			node.name_bytes > strlen(WHITEOUT_PREFIX) &&
			memcmp(name, WHITEOUT_PREFIX, strlen(WHITEOUT_PREFIX)) == 0;
		totals->file_count += S_ISREG(node.mode);

		struct disk_node disk = {
			.size = le64_of(node.size),
			.first = le64_of(S_ISREG(node.mode)   ? writer->first_records[node.inode]
		                         : S_ISLNK(node.mode) ? name_offset + node.name_bytes
		                                              : node.first),
			.name_offset = le40_of(name_offset),
			.name_bytes = node.name_bytes,
			.mode = le16_of(node.mode),
			.mtime = le32_of(node.mtime),
			.parent = le32_of(node.parent),
			.inode = le32_of(node.inode),
			.links = le32_of(node.links),
		};

		emit(writer, &disk, sizeof(disk));
		name_offset += node.name_bytes + (S_ISLNK(node.mode) ? node.size : 0);
	}
}

static void emit_names(struct writer *writer)
{
	const char *name, *target;
	struct node node;

	for (uint32_t number = 0; get_node(writer, number, &node, &name, &target); number++) {
		emit(writer, name, node.name_bytes);
		if (S_ISLNK(node.mode))
			emit(writer, target, node.size);
	}
}

static void emit_blocks_of(struct writer *writer, const struct node *file)
{
	const struct index_source *source = writer->source;

	for (uint64_t number = 0; number < node_block_count(file); number++) {
		struct block block;

		if (!is_well(writer, source->block(source->context, file, number, &block)))
			return;

		struct disk_block disk = {
			.offset = le64_of(block.offset),
			.checksum = le64_of(block.checksum),
			.stored_bytes = le32_of(block.stored_bytes),
			.skip_bytes = le24_of(block.skip_bytes),
			.codec = block.codec,
		};

		emit(writer, &disk, sizeof(disk));
		writer->totals.data_end =
			MAX(writer->totals.data_end, block.offset + block.stored_bytes);
	}
}

static void emit_blocks(struct writer *writer)
{
	const char *name, *target;
	struct node node;

	for (uint32_t number = 0; get_node(writer, number, &node, &name, &target); number++)
		if (node_has_data(&node) && writer->source->block)
			emit_blocks_of(writer, &node);
}

static void emit_places(struct writer *writer)
{
	const struct index_source *source = writer->source;
	const char *name, *target;
	struct node node;

	for (uint32_t number = 0; get_node(writer, number, &node, &name, &target); number++) {
		struct loose_place place = {0};

		if (node_has_data(&node)) {
			place = source->place(source->context, &node);
			writer->totals.data_end =
				MAX(writer->totals.data_end, place.offset + node.size);
		}

		struct disk_place disk = {le64_of(place.offset), le32_of(place.stamp)};

		emit(writer, &disk, sizeof(disk));
	}
}

static void emit_numbers(struct writer *writer, const uint32_t *numbers, uint32_t count)
{
	for (uint32_t i = 0; numbers && i < count; i++) {
		le32 disk = le32_of(numbers[i]);

		emit(writer, &disk, sizeof(disk));
	}
}

static void emit_disk_order(struct writer *writer)
{
	emit_numbers(writer, writer->source->disk_order, writer->source->disk_order_count);
}

static void emit_source_order(struct writer *writer)
{
	emit_numbers(writer, writer->source->source_order, writer->source->node_count);
}

static void emit_stream(struct writer *writer)
{
	static const struct {
		enum section_type type;
		void (*emit)(struct writer *writer);
	} sections[] = {
		{SECTION_NODES, emit_nodes},
		{SECTION_NAMES, emit_names},
		{SECTION_BLOCKS, emit_blocks},
		{SECTION_DISK_ORDER, emit_disk_order},
		{SECTION_SOURCE_ORDER, emit_source_order},
		{SECTION_PLACES, emit_places},
	};
	size_t count =
		ARRAY_SIZE(sections) - !writer->source->place - !writer->source->has_source_order;

	assert(writer->source->has_source_order || !writer->source->place);
	writer->stream_bytes = 0;
	writer->totals = (struct index_summary){0};
	for (size_t i = 0; i < count; i++) {
		uint64_t start = writer->stream_bytes;

		sections[i].emit(writer);
		writer->footer.sections[i] = (struct disk_section){
			.type = le32_of(sections[i].type),
			.offset = le64_of(start),
			.bytes = le64_of(writer->stream_bytes - start),
		};
	}
	end_page(writer, writer->stream_bytes % INDEX_PAYLOAD_BYTES);
}

static void find_identity(struct writer *writer)
{
	XXH3_128bits_reset_withSeed(writer->hash, writer->source->identity_seed);
	XXH3_128bits_update(writer->hash, writer->source->superblock, SQUASHFS_SUPERBLOCK_BYTES);
	emit_stream(writer);

	XXH128_hash_t identity = XXH3_128bits_digest(writer->hash);

	XXH3_freeState(TAKE(writer->hash));
	writer->footer.identity[0] = le64_of(identity.low64);
	writer->footer.identity[1] = le64_of(identity.high64);
}

static int write_footer(struct writer *writer)
{
	const struct index_source *source = writer->source;
	struct disk_footer *footer = &writer->footer;

	memcpy(footer->superblock, source->superblock, sizeof(footer->superblock));
	footer->page_count = le64_of(DIVIDE_UP(writer->stream_bytes, INDEX_PAYLOAD_BYTES));
	footer->data_end = le64_of(writer->totals.data_end);
	footer->file_count = le64_of(writer->totals.file_count);
	footer->folder_count = le64_of(writer->totals.folder_count);
	footer->file_bytes = le64_of(writer->totals.file_bytes);
	footer->file_page_count = le64_of(writer->totals.file_page_count);
	footer->loose_block_count = le64_of(source->place ? writer->totals.block_count : 0);
	footer->listed_time = le64_of(source->listed_time);
	footer->whiteout_count = le64_of(writer->totals.whiteout_count);
	footer->flags = le32_of(source->flags);
	footer->block_halvings = le32_of(source->block_halvings);
	footer->tables_checksum = le64_of(source->tables_checksum);
	footer->checksum = le64_of(footer_checksum(footer));
	footer->version = le32_of(FORMAT_VERSION);
	memcpy(footer->magic, FORMAT_MAGIC, sizeof(footer->magic));
	return output_append(writer->output, footer, sizeof(*footer), writer->error);
}

int index_write(const struct index_source *source, struct output *output, struct error *error)
{
	AUTO_FREE uint64_t *first_records = calloc(source->node_count, sizeof(*first_records));
	struct writer writer = {
		.source = source,
		.output = output,
		.error = error,
		.hash = first_records ? XXH3_createState() : NULL,
		.first_records = first_records,
		.footer.pages_offset = le64_of(output->bytes),
	};

	if (!writer.hash)
		return error_no_memory(error);
	find_identity(&writer);
	emit_stream(&writer);
	return writer.status < 0 ? writer.status : write_footer(&writer);
}
