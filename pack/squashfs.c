#include "pack/squashfs.h"

#include <math.h>
#include <string.h>

/* Tables hardly shrink at higher levels, and are written on one thread. */
#define TABLE_LEVEL 1

DEFINE_AUTO(XXH3_state_s, XXH3_freeState);

/* A stream of bytes, compressed in pieces. */
struct table {
	struct spool stored;
	ARRAY(uint64_t) piece_offsets;
	size_t piece_bytes;
	uint8_t piece[SQUASH_PIECE_BYTES];
};

struct writer {
	struct packer *packer;
	struct compressor compressor;
	XXH3_state_t *checksum; /* takes in what is appended to the image */
	int status; /* the first failure, so that those who write records need not check each */
	struct error *error;

	struct table inodes, listings, fragments, ids;
	ARRAY(uint64_t) fragment_offsets;
	uint32_t inode_count;
	uint32_t *numbers;    /* by node: the number of its inode */
	uint64_t *references; /* by node: where its inode lies in the table, plus 1 once it does */
};

struct listing {
	uint64_t position;
	uint64_t bytes;
	uint64_t last_indexed;
	uint32_t index_count;
	ARRAY(uint8_t) index;
};

/* The SquashFS reference to the next byte that will be written. */
static uint64_t table_position(const struct table *table)
{
	return spool_bytes(&table->stored) << 16 | table->piece_bytes;
}

static int store_piece(struct writer *writer, struct table *table)
{
	uint64_t offset = spool_bytes(&table->stored);
	const uint8_t *packed;
	int packed_bytes =
		compressor_pack(&writer->compressor, table->piece, table->piece_bytes, &packed);

	if (packed_bytes < 0 || array_push(&table->piece_offsets, offset) < 0)
		return error_no_memory(writer->error);
	if (offset > UINT32_MAX)
		return error_say(
			writer->error, -EFBIG,
			"too many files for one image: a SquashFS table is limited to 4 GiB");

	size_t bytes = packed_bytes ? (size_t)packed_bytes : table->piece_bytes;
	le16 header = le16_of(packed_bytes ? bytes : bytes | SQUASH_PIECE_IS_RAW);
	int result = spool_append(&table->stored, &header, sizeof(header), writer->error);

	if (result < 0)
		return result;
	return spool_append(&table->stored, packed_bytes ? packed : table->piece, bytes,
	                    writer->error);
}

static void end_piece(struct writer *writer, struct table *table)
{
	if (writer->status == 0 && table->piece_bytes > 0)
		writer->status = store_piece(writer, table);
	table->piece_bytes = 0;
}

static void put(struct writer *writer, struct table *table, const void *data, size_t length)
{
	for (size_t done = 0; done < length;) {
		size_t bytes = MIN(length - done, SQUASH_PIECE_BYTES - table->piece_bytes);

		memcpy(table->piece + table->piece_bytes, (const uint8_t *)data + done, bytes);
		table->piece_bytes += bytes;
		done += bytes;
		if (table->piece_bytes == SQUASH_PIECE_BYTES)
			end_piece(writer, table);
	}
}

static const char *name_of(const struct writer *writer, const struct node *node)
{
	return writer->packer->tree.names.items + node->name_offset;
}

static struct block block_of(struct writer *writer, const struct node *file, uint64_t number)
{
	struct block block = {0};

	if (writer->status == 0 && file->size > 0)
		writer->status = catalog_block(&writer->packer->catalog, file, number, &block,
		                               writer->error);
	return block;
}

static bool is_in_fragment(struct writer *writer, const struct node *file)
{
	return file->size < TINY_FILE_BYTES && block_of(writer, file, 0).codec == CODEC_ZSTD;
}

static le32 size_word(struct block block)
{
	return le32_of(block.stored_bytes | (block.codec == CODEC_RAW ? SQUASH_BLOCK_IS_RAW : 0));
}

/* Lists the fragments that are still in use: unsquashfs refuses more of them than inodes. */
static void write_fragments(struct writer *writer, const uint32_t *disk_order, uint32_t count)
{
	uint64_t last_offset = 0;

	for (uint32_t rank = 0; rank < count; rank++) {
		struct node file = layout_node(&writer->packer->layout, disk_order[rank]);
		struct block block = block_of(writer, &file, 0);
		struct squash_fragment record = {le64_of(block.offset), size_word(block), {{0}}};

		if (!is_in_fragment(writer, &file) || block.offset == last_offset)
			continue;
		put(writer, &writer->fragments, &record, sizeof(record));
		last_offset = block.offset;
		if (array_push(&writer->fragment_offsets, last_offset) < 0)
			writer->status = error_no_memory(writer->error);
	}
}

static uint32_t fragment_number(const struct writer *writer, uint64_t offset)
{
	size_t low = 0, high = writer->fragment_offsets.count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (writer->fragment_offsets.items[middle] < offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Notes that @node's inode is written next, and gives the part that all kinds share. */
static struct squash_inode begin_inode(struct writer *writer, const struct node *node,
                                       enum squash_type type)
{
	writer->references[node->inode] = table_position(&writer->inodes) + 1;
	return (struct squash_inode){
		.type = le16_of(type),
		.permissions = le16_of(node->mode & ALLPERMS),
		.mtime = le32_of(node->mtime),
		.number = le32_of(writer->numbers[node->number]),
	};
}

static void write_file(struct writer *writer, const struct node *file)
{
	bool in_fragment = is_in_fragment(writer, file);
	struct block first = block_of(writer, file, 0);
	uint64_t start = in_fragment ? 0 : first.offset, hole_bytes = 0;
	le32 fragment =
		le32_of(in_fragment ? fragment_number(writer, first.offset) : SQUASH_NO_FRAGMENT);

	for (uint64_t number = 0; number < node_block_count(file); number++) {
		struct block block = block_of(writer, file, number);

		hole_bytes += block.codec == CODEC_HOLE ? block.bytes : 0;
	}
	if (start > UINT32_MAX || file->size > UINT32_MAX || file->links > 1 || hole_bytes > 0) {
		struct squash_large_file record = {
			.inode = begin_inode(writer, file, SQUASH_LARGE_FILE),
			.start = le64_of(start),
			.size = le64_of(file->size),
			/* Some tools take a file that occupies nothing for an empty one. */
			.hole_bytes = le64_of(hole_bytes ? MIN(hole_bytes, file->size - 1) : 0),
			.links = le32_of(file->links),
			.fragment = fragment,
			.fragment_offset = le32_of(first.skip_bytes),
			.xattr = le32_of(SQUASH_NO_XATTR),
		};

		put(writer, &writer->inodes, &record, sizeof(record));
	} else {
		struct squash_file record = {
			.inode = begin_inode(writer, file, SQUASH_FILE),
			.start = le32_of(start),
			.fragment = fragment,
			.fragment_offset = le32_of(first.skip_bytes),
			.size = le32_of(file->size),
		};

		put(writer, &writer->inodes, &record, sizeof(record));
	}
	for (uint64_t number = 0; !in_fragment && number < node_block_count(file); number++) {
		le32 word = size_word(block_of(writer, file, number));

		put(writer, &writer->inodes, &word, sizeof(word));
	}
}

static void write_link(struct writer *writer, const struct node *link)
{
	struct squash_link record = {
		.inode = begin_inode(writer, link, SQUASH_LINK),
		.links = le32_of(link->links),
		.target_bytes = le32_of(link->size),
	};

	put(writer, &writer->inodes, &record, sizeof(record));
	put(writer, &writer->inodes, writer->packer->tree.targets.items + link->first, link->size);
}

static uint64_t reference_of(const struct writer *writer, uint32_t node)
{
	return writer->references[node] - 1;
}

static uint32_t end_of_run(const struct writer *writer, uint32_t first, uint32_t end)
{
	uint32_t node = first + 1;

	while (node < end && node - first < SQUASH_RUN_ENTRIES &&
	       reference_of(writer, node) >> 16 == reference_of(writer, first) >> 16 &&
	       llabs((int64_t)writer->numbers[node] - writer->numbers[first]) <= INT16_MAX)
		node++;
	return node;
}

static void add_index_entry(struct writer *writer, struct listing *listing, uint32_t number)
{
	struct node node = layout_node(&writer->packer->layout, number);
	size_t used = listing->index.count;
	struct squash_index_entry record = {
		.run_offset = le32_of(listing->bytes),
		.run_piece = le32_of(table_position(&writer->listings) >> 16),
		.name_bytes_less_one = le32_of(node.name_bytes - 1),
	};

	if (array_reserve(&listing->index, used + sizeof(record) + node.name_bytes) < 0) {
		writer->status = error_no_memory(writer->error);
		return;
	}
	memcpy(mempcpy(listing->index.items + used, &record, sizeof(record)),
	       name_of(writer, &node), node.name_bytes);
	listing->index.count += sizeof(record) + node.name_bytes;
	listing->index_count++;
	listing->last_indexed = listing->bytes;
}

static void write_run(struct writer *writer, struct listing *listing, uint32_t first, uint32_t end)
{
	struct squash_run run = {
		.entries_less_one = le32_of(end - first - 1),
		.inode_piece = le32_of(reference_of(writer, first) >> 16),
		.base_number = le32_of(writer->numbers[first]),
	};

	put(writer, &writer->listings, &run, sizeof(run));
	listing->bytes += sizeof(run);
	for (uint32_t number = first; number < end; number++) {
		struct node node = layout_node(&writer->packer->layout, number);
		struct squash_entry entry = {
			.inode_offset = le16_of(reference_of(writer, number)),
			.number_from_base =
				le16_of(writer->numbers[number] - writer->numbers[first]),
			.type = le16_of(S_ISDIR(node.mode)   ? SQUASH_FOLDER
		                        : S_ISLNK(node.mode) ? SQUASH_LINK
		                                             : SQUASH_FILE),
			.name_bytes_less_one = le16_of(node.name_bytes - 1),
		};

		put(writer, &writer->listings, &entry, sizeof(entry));
		put(writer, &writer->listings, name_of(writer, &node), node.name_bytes);
		listing->bytes += sizeof(entry) + node.name_bytes;
	}
}

/*
 * The kernel scans the index and then the entries, and the two scans balance at this spacing.
 * It also keeps the count of index entries within its 16 bits.
 */
static uint64_t index_spacing(const struct writer *writer, uint32_t first, uint32_t end)
{
	double bytes = 0;

	for (uint32_t node = first; node < end; node++)
		bytes += sizeof(struct squash_run) + sizeof(struct squash_entry) +
		         layout_node(&writer->packer->layout, node).name_bytes;
	return MAX(SQUASH_PIECE_BYTES, bytes / sqrt(end - first + 1));
}

static void write_listing(struct writer *writer, const struct node *folder, struct listing *listing)
{
	const struct layout *layout = &writer->packer->layout;
	uint32_t end = folder->first + folder->size;
	uint64_t spacing = index_spacing(writer, folder->first, end);
	char path[PATH_MAX];

	for (uint32_t node = folder->first, next; node < end; node = next) {
		if (listing->bytes - listing->last_indexed >= spacing)
			add_index_entry(writer, listing, node);
		next = end_of_run(writer, node, end);
		write_run(writer, listing, node, next);
	}
	listing->bytes += SQUASH_LISTING_EXTRA_BYTES;
	if (listing->bytes > INT32_MAX)
		writer->status = error_say(
			writer->error, -EFBIG, "the names in folder /%s add up to over 2 GiB",
			tree_path(layout->tree, ROOT_ENTRY, layout->entries[folder->number], path));
}

static void write_folder(struct writer *writer, const struct node *folder)
{
	struct listing listing = {.position = table_position(&writer->listings)};
	uint32_t parent_number = folder->number == ROOT_NODE ? writer->inode_count + 1
	                                                     : writer->numbers[folder->parent];

	write_listing(writer, folder, &listing);
	if (listing.index_count > 0 || listing.bytes > UINT16_MAX) {
		struct squash_large_folder record = {
			.inode = begin_inode(writer, folder, SQUASH_LARGE_FOLDER),
			.links = le32_of(folder->links),
			.listing_bytes = le32_of(listing.bytes),
			.listing_piece = le32_of(listing.position >> 16),
			.parent_number = le32_of(parent_number),
			.index_count = le16_of(listing.index_count),
			.listing_offset = le16_of(listing.position),
			.xattr = le32_of(SQUASH_NO_XATTR),
		};

		put(writer, &writer->inodes, &record, sizeof(record));
		put(writer, &writer->inodes, listing.index.items, listing.index.count);
	} else {
		struct squash_folder record = {
			.inode = begin_inode(writer, folder, SQUASH_FOLDER),
			.listing_piece = le32_of(listing.position >> 16),
			.links = le32_of(folder->links),
			.listing_bytes = le16_of(listing.bytes),
			.listing_offset = le16_of(listing.position),
			.parent_number = le32_of(parent_number),
		};

		put(writer, &writer->inodes, &record, sizeof(record));
	}
	free(listing.index.items);
}

/* A position is known only once all before it is compressed, so a folder follows its entries. */
static void write_node(struct writer *writer, uint32_t number)
{
	struct node node = layout_node(&writer->packer->layout, number);

	if (S_ISDIR(node.mode)) {
		for (uint32_t i = 0; i < node.size && writer->status == 0; i++)
			write_node(writer, node.first + i);
		write_folder(writer, &node);
	} else if (!writer->references[node.inode]) {
		(S_ISLNK(node.mode) ? write_link : write_file)(writer, &node);
	}
	writer->references[number] = writer->references[node.inode];
}

static void number_inodes(struct writer *writer)
{
	const struct layout *layout = &writer->packer->layout;

	for (uint32_t number = 0; number < layout->node_count; number++) {
		uint32_t first = layout_node(layout, number).inode;

		writer->numbers[number] =
			first == number ? ++writer->inode_count : writer->numbers[first];
	}
}

static void append(struct writer *writer, const void *data, size_t length)
{
	if (writer->status < 0)
		return;
	XXH3_64bits_update(writer->checksum, data, length);
	writer->status = output_append(&writer->packer->output, data, length, writer->error);
}

/*
 * Moves @table to the image, and gives its offset. @with_list adds a list of its pieces, and gives
 * the offset of that.
 */
static uint64_t append_table(struct writer *writer, struct table *table, bool with_list)
{
	uint64_t start = writer->packer->output.bytes;
	uint8_t buffer[64 * KIB];

	end_piece(writer, table);

	uint64_t total = spool_bytes(&table->stored);

	for (uint64_t offset = 0; offset < total && writer->status == 0; offset += sizeof(buffer)) {
		size_t bytes = MIN(total - offset, sizeof(buffer));

		writer->status = spool_read(&table->stored, offset, buffer, bytes, writer->error);
		append(writer, buffer, bytes);
	}
	for (size_t i = 0; with_list && i < table->piece_offsets.count; i++) {
		le64 pointer = le64_of(start + table->piece_offsets.items[i]);

		append(writer, &pointer, sizeof(pointer));
	}
	spool_release(&table->stored);
	free(table->piece_offsets.items);
	return with_list ? start + total : start;
}

static int append_tables(struct writer *writer, struct squash_superblock *superblock)
{
	static const uint8_t zeros[SQUASH_PADDING_BYTES];
	struct output *output = &writer->packer->output;
	uint64_t inode_table = append_table(writer, &writer->inodes, false);
	uint64_t directory_table = append_table(writer, &writer->listings, false);
	uint64_t fragment_list = append_table(writer, &writer->fragments, true);
	uint64_t id_list = append_table(writer, &writer->ids, true);

	if (writer->status < 0)
		return writer->status;
	*superblock = (struct squash_superblock){
		.magic = le32_of(SQUASH_MAGIC),
		.inode_count = le32_of(writer->inode_count),
		.creation_time =
			le32_of(CLAMP(writer->packer->options->source_date, 0, UINT32_MAX)),
		.block_bytes = le32_of(BLOCK_BYTES),
		.fragment_count = le32_of(writer->fragment_offsets.count),
		.compressor = le16_of(CODEC_ZSTD),
		.block_log = le16_of(__builtin_ctz(BLOCK_BYTES)),
		.flags = le16_of(SQUASH_DEDUPLICATED | SQUASH_NO_XATTRS),
		.id_count = le16_of(1),
		.major_version = le16_of(4),
		.root_inode = le64_of(reference_of(writer, ROOT_NODE)),
		.bytes_used = le64_of(output->bytes),
		.id_list = le64_of(id_list),
		.xattr_table = le64_of(SQUASH_NO_TABLE),
		.inode_table = le64_of(inode_table),
		.directory_table = le64_of(directory_table),
		.fragment_list = le64_of(fragment_list),
		.export_list = le64_of(SQUASH_NO_TABLE),
	};
	return output_append(output, zeros, -output->bytes % sizeof(zeros), writer->error);
}

int squashfs_write(struct packer *packer, const uint32_t *disk_order, uint32_t count,
                   struct squash_superblock *superblock, uint64_t *checksum, struct error *error)
{
	static const le32 root_id;
	AUTO(XXH3_state_s) hash = XXH3_createState();
	AUTO_FREE uint32_t *numbers = calloc(packer->layout.node_count, sizeof(*numbers));
	AUTO_FREE uint64_t *references = calloc(packer->layout.node_count, sizeof(*references));
	struct writer writer = {
		.packer = packer,
		.compressor.compression = {COMPRESS_ZSTD, TABLE_LEVEL},
		.checksum = hash,
		.error = error,
		.numbers = numbers,
		.references = references,
	};

	if (!hash || !numbers || !references)
		return error_no_memory(error);
	writer.inodes = writer.listings = writer.fragments = writer.ids =
		(struct table){.stored.folder = packer->temp_dir};
	XXH3_64bits_reset(hash);

	number_inodes(&writer);
	put(&writer, &writer.ids, &root_id, sizeof(root_id));
	write_fragments(&writer, disk_order, count);
	write_node(&writer, ROOT_NODE);

	int result = append_tables(&writer, superblock);

	*checksum = XXH3_64bits_digest(hash);
	compressor_release(&writer.compressor);
	free(writer.fragment_offsets.items);
	return result;
}
