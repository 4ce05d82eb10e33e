/* The SquashFS tables, which let the kernel and other tools read an image without our index. */
#include <math.h>
#include <string.h>

#include "pack/contents.h"
#include "pack/table.h"

/* Tables hardly shrink at higher levels, and are written on one thread. */
#define TABLE_LEVEL 1

DEFINE_AUTO(XXH3_state_s, XXH3_freeState);

struct writer {
	const struct contents *contents;
	const struct layout *layout;
	struct table inodes;
	struct table listings;
	struct table fragments;
	struct table ids;
	ARRAY(uint64_t) fragment_offsets;
	uint32_t inode_count;
	uint32_t *numbers;    /* by inode of the tree */
	uint64_t *references; /* likewise: where the inode lies in its table, plus 1 once it does */
	struct error *error;
};

struct listing {
	uint64_t position;
	uint64_t bytes;
	uint64_t last_indexed;
	uint32_t index_count;
	ARRAY(uint8_t) index;
};

static le32 size_word(const struct stored_block *block)
{
	return le32_of(block->stored_bytes | (block->codec == CODEC_RAW ? SQUASH_BLOCK_IS_RAW : 0));
}

/* Lists the fragments that are still in use: unsquashfs refuses more of them than inodes. */
static int write_fragments(struct writer *writer)
{
	const struct contents *contents = writer->contents;
	uint64_t last_offset = 0;

	for (uint32_t rank = 0; rank < contents->disk_order_count; rank++) {
		uint32_t data = layout_inode(writer->layout, contents->disk_order[rank])->data;
		const struct stored_block *block = &contents->catalog->files.items[data].only_block;

		if (!block->in_fragment || block->offset == last_offset)
			continue;

		struct squash_fragment record = {le64_of(block->offset), size_word(block), {{0}}};

		table_write(&writer->fragments, &record, sizeof(record));
		last_offset = block->offset;
		if (array_push(&writer->fragment_offsets, last_offset) < 0)
			return error_no_memory(writer->error);
	}
	return 0;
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

/* Notes that inode @number of the tree is written next, and gives the part that all kinds share. */
static struct squash_inode begin_inode(struct writer *writer, uint32_t number,
                                       enum squash_type type)
{
	const struct inode *inode = &writer->layout->tree->inodes.items[number];

	writer->references[number] = table_position(&writer->inodes) + 1;
	return (struct squash_inode){
		.type = le16_of(type),
		.permissions = le16_of(inode->mode & ALLPERMS),
		.mtime = le32_of(inode->mtime),
		.number = le32_of(writer->numbers[number]),
	};
}

/* Adds up the holes of @file if @hole_bytes is given, and else writes its size words. */
static int visit_blocks(struct writer *writer, const struct inode *file, uint64_t *hole_bytes)
{
	uint64_t size = file->size;

	for (uint64_t done = 0; done < size; done += BLOCK_BYTES) {
		struct stored_block block;
		int result = catalog_block(writer->contents->catalog, file->data, size,
		                           done / BLOCK_BYTES, &block, writer->error);

		if (result < 0)
			return result;

		le32 word = size_word(&block);

		if (hole_bytes && block.codec == CODEC_HOLE)
			*hole_bytes += MIN(size - done, BLOCK_BYTES);
		if (!hole_bytes && !block.in_fragment)
			table_write(&writer->inodes, &word, sizeof(word));
	}
	return 0;
}

static int write_file(struct writer *writer, uint32_t number)
{
	const struct inode *file = &writer->layout->tree->inodes.items[number];
	uint32_t links = writer->layout->inodes[number].links;
	uint64_t size = file->size, hole_bytes = 0;
	struct stored_block first = {0};
	int result = visit_blocks(writer, file, &hole_bytes);

	if (result < 0)
		return result;
	if (size > 0)
		first = writer->contents->catalog->files.items[file->data].only_block;

	uint64_t start = first.in_fragment ? 0 : first.offset;
	le32 fragment = le32_of(first.in_fragment ? fragment_number(writer, first.offset)
	                                          : SQUASH_NO_FRAGMENT);

	if (start > UINT32_MAX || size > UINT32_MAX || links > 1 || hole_bytes > 0) {
		struct squash_large_file record = {
			.inode = begin_inode(writer, number, SQUASH_LARGE_FILE),
			.start = le64_of(start),
			.size = le64_of(size),
			/* Some tools take a file that occupies nothing for an empty one. */
			.hole_bytes = le64_of(hole_bytes ? MIN(hole_bytes, size - 1) : 0),
			.links = le32_of(links),
			.fragment = fragment,
			.fragment_offset = le32_of(first.skip_bytes),
			.xattr = le32_of(SQUASH_NO_XATTR),
		};

		table_write(&writer->inodes, &record, sizeof(record));
	} else {
		struct squash_file record = {
			.inode = begin_inode(writer, number, SQUASH_FILE),
			.start = le32_of(start),
			.fragment = fragment,
			.fragment_offset = le32_of(first.skip_bytes),
			.size = le32_of(size),
		};

		table_write(&writer->inodes, &record, sizeof(record));
	}
	return visit_blocks(writer, file, NULL);
}

static void write_link(struct writer *writer, uint32_t number)
{
	const struct inode *link = &writer->layout->tree->inodes.items[number];
	struct squash_link record = {
		.inode = begin_inode(writer, number, SQUASH_LINK),
		.links = le32_of(writer->layout->inodes[number].links),
		.target_bytes = le32_of(link->size),
	};

	table_write(&writer->inodes, &record, sizeof(record));
	table_write(&writer->inodes, tree_target(writer->layout->tree, link), link->size);
}

static uint64_t reference_of(const struct writer *writer, uint32_t node)
{
	return writer->references[layout_inode_number(writer->layout, node)] - 1;
}

static int64_t number_of(const struct writer *writer, uint32_t node)
{
	return writer->numbers[layout_inode_number(writer->layout, node)];
}

static size_t name_bytes_of(const struct writer *writer, uint32_t node)
{
	return writer->layout->tree->entries.items[writer->layout->entries[node]].name_bytes;
}

static uint32_t end_of_run(const struct writer *writer, uint32_t first, uint32_t end)
{
	uint32_t node = first + 1;

	while (node < end && node - first < SQUASH_RUN_ENTRIES &&
	       reference_of(writer, node) >> 16 == reference_of(writer, first) >> 16 &&
	       llabs(number_of(writer, node) - number_of(writer, first)) <= INT16_MAX)
		node++;
	return node;
}

static int add_index_entry(struct writer *writer, struct listing *listing, uint32_t node)
{
	size_t name_bytes = name_bytes_of(writer, node), used = listing->index.count;
	struct squash_index_entry record = {
		.run_offset = le32_of(listing->bytes),
		.run_piece = le32_of(table_position(&writer->listings) >> 16),
		.name_bytes_less_one = le32_of(name_bytes - 1),
	};

	if (array_reserve(&listing->index, used + sizeof(record) + name_bytes) < 0)
		return error_no_memory(writer->error);
	memcpy(mempcpy(listing->index.items + used, &record, sizeof(record)),
	       tree_name(writer->layout->tree, writer->layout->entries[node]), name_bytes);
	listing->index.count += sizeof(record) + name_bytes;
	listing->index_count++;
	listing->last_indexed = listing->bytes;
	return 0;
}

static void write_run(struct writer *writer, struct listing *listing, uint32_t first, uint32_t end)
{
	struct squash_run run = {
		.entries_less_one = le32_of(end - first - 1),
		.inode_piece = le32_of(reference_of(writer, first) >> 16),
		.base_number = le32_of(number_of(writer, first)),
	};

	table_write(&writer->listings, &run, sizeof(run));
	listing->bytes += sizeof(run);
	for (uint32_t node = first; node < end; node++) {
		mode_t mode = layout_inode(writer->layout, node)->mode;
		size_t name_bytes = name_bytes_of(writer, node);
		struct squash_entry entry = {
			.inode_offset = le16_of(reference_of(writer, node)),
			.number_from_base =
				le16_of(number_of(writer, node) - number_of(writer, first)),
			.type = le16_of(S_ISDIR(mode)   ? SQUASH_FOLDER
		                        : S_ISLNK(mode) ? SQUASH_LINK
		                                        : SQUASH_FILE),
			.name_bytes_less_one = le16_of(name_bytes - 1),
		};

		table_write(&writer->listings, &entry, sizeof(entry));
		table_write(&writer->listings,
		            tree_name(writer->layout->tree, writer->layout->entries[node]),
		            name_bytes);
		listing->bytes += sizeof(entry) + name_bytes;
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
		         name_bytes_of(writer, node);
	return MAX(SQUASH_PIECE_BYTES, bytes / sqrt(end - first + 1));
}

static int write_listing(struct writer *writer, uint32_t folder_node, struct listing *listing)
{
	const struct inode *folder = layout_inode(writer->layout, folder_node);
	uint32_t end = folder->first + folder->size;
	uint64_t spacing = index_spacing(writer, folder->first, end);
	char path[PATH_MAX];

	listing->position = table_position(&writer->listings);
	for (uint32_t node = folder->first, next; node < end; node = next) {
		int result = listing->bytes - listing->last_indexed >= spacing
		                     ? add_index_entry(writer, listing, node)
		                     : 0;

		if (result < 0)
			return result;
		next = end_of_run(writer, node, end);
		write_run(writer, listing, node, next);
	}
	listing->bytes += SQUASH_LISTING_EXTRA_BYTES;
	if (listing->bytes > INT32_MAX)
		return error_say(writer->error, -EFBIG,
		                 "the names in folder /%s add up to over 2 GiB",
		                 tree_path(writer->layout->tree, ROOT_ENTRY,
		                           writer->layout->entries[folder_node], path));
	return 0;
}

static void write_folder(struct writer *writer, uint32_t number, const struct listing *listing,
                         uint32_t parent_number)
{
	le32 links = le32_of(writer->layout->inodes[number].links);

	if (listing->index_count > 0 || listing->bytes > UINT16_MAX) {
		struct squash_large_folder record = {
			.inode = begin_inode(writer, number, SQUASH_LARGE_FOLDER),
			.links = links,
			.listing_bytes = le32_of(listing->bytes),
			.listing_piece = le32_of(listing->position >> 16),
			.parent_number = le32_of(parent_number),
			.index_count = le16_of(listing->index_count),
			.listing_offset = le16_of(listing->position),
			.xattr = le32_of(SQUASH_NO_XATTR),
		};

		table_write(&writer->inodes, &record, sizeof(record));
		table_write(&writer->inodes, listing->index.items, listing->index.count);
	} else {
		struct squash_folder record = {
			.inode = begin_inode(writer, number, SQUASH_FOLDER),
			.listing_piece = le32_of(listing->position >> 16),
			.links = links,
			.listing_bytes = le16_of(listing->bytes),
			.listing_offset = le16_of(listing->position),
			.parent_number = le32_of(parent_number),
		};

		table_write(&writer->inodes, &record, sizeof(record));
	}
}

static int list_folder(struct writer *writer, uint32_t node, uint32_t parent_number)
{
	struct listing listing = {0};
	int result = write_listing(writer, node, &listing);

	if (result == 0)
		write_folder(writer, layout_inode_number(writer->layout, node), &listing,
		             parent_number);
	free(listing.index.items);
	return result;
}

/* A position is known only once all before it is compressed, so a folder follows its entries. */
static int write_node(struct writer *writer, uint32_t node, uint32_t parent_number)
{
	uint32_t number = layout_inode_number(writer->layout, node);
	const struct inode *inode = layout_inode(writer->layout, node);

	if (writer->references[number])
		return 0;
	if (S_ISREG(inode->mode))
		return write_file(writer, number);
	if (S_ISLNK(inode->mode)) {
		write_link(writer, number);
		return 0;
	}
	for (uint32_t i = 0; i < inode->size; i++) {
		int result = write_node(writer, inode->first + i, writer->numbers[number]);

		if (result < 0)
			return result;
	}
	return list_folder(writer, node, parent_number);
}

static int describe_tree(struct writer *writer)
{
	const struct layout *layout = writer->layout;
	le32 root_id = le32_of(0);

	for (uint32_t node = 0; node < layout->node_count; node++)
		if (!number_of(writer, node))
			writer->numbers[layout_inode_number(layout, node)] = ++writer->inode_count;
	table_write(&writer->ids, &root_id, sizeof(root_id));

	int result = write_fragments(writer);

	return result < 0 ? result : write_node(writer, 0, writer->inode_count + 1);
}

static int append_tables(struct writer *writer, struct output *output,
                         struct squash_superblock *superblock)
{
	static const uint8_t zeros[SQUASH_PADDING_BYTES];
	uint64_t inode_table = output->bytes, fragment_list = 0, id_list = 0;
	struct error *error = writer->error;
	int result = table_finish(&writer->inodes, output, error);
	uint64_t directory_table = output->bytes;

	if (result == 0)
		result = table_finish(&writer->listings, output, error);
	if (result == 0)
		result = table_finish_with_list(&writer->fragments, output, &fragment_list, error);
	if (result == 0)
		result = table_finish_with_list(&writer->ids, output, &id_list, error);
	if (result < 0)
		return result;

	*superblock = (struct squash_superblock){
		.magic = le32_of(SQUASH_MAGIC),
		.inode_count = le32_of(writer->inode_count),
		.creation_time = le32_of(writer->contents->creation_time),
		.block_bytes = le32_of(BLOCK_BYTES),
		.fragment_count = le32_of(writer->fragment_offsets.count),
		.compressor = le16_of(CODEC_ZSTD),
		.block_log = le16_of(__builtin_ctz(BLOCK_BYTES)),
		.flags = le16_of(SQUASH_DEDUPLICATED | SQUASH_NO_XATTRS),
		.id_count = le16_of(1),
		.major_version = le16_of(4),
		.root_inode = le64_of(reference_of(writer, 0)),
		.bytes_used = le64_of(output->bytes),
		.id_list = le64_of(id_list),
		.xattr_table = le64_of(SQUASH_NO_TABLE),
		.inode_table = le64_of(inode_table),
		.directory_table = le64_of(directory_table),
		.fragment_list = le64_of(fragment_list),
		.export_list = le64_of(SQUASH_NO_TABLE),
	};
	return output_append(output, zeros, -output->bytes % sizeof(zeros), error);
}

int contents_write_squashfs(const struct contents *contents, struct output *output,
                            struct squashfs_summary *squashfs, struct error *error)
{
	AUTO(XXH3_state_s) checksum = XXH3_createState();
	size_t inode_count = contents->layout->tree->inodes.count;
	AUTO(compressor)
	compressor = compressor_new((struct compression){COMPRESS_ZSTD, TABLE_LEVEL});
	AUTO_FREE uint32_t *numbers = calloc(inode_count, sizeof(*numbers));
	AUTO_FREE uint64_t *references = calloc(inode_count, sizeof(*references));
	struct writer writer = {
		.contents = contents,
		.layout = contents->layout,
		.numbers = numbers,
		.references = references,
		.error = error,
	};
	struct table *tables[] = {&writer.inodes, &writer.listings, &writer.fragments, &writer.ids};

	if (!checksum || !compressor || !numbers || !references)
		return error_no_memory(error);
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		*tables[i] =
			(struct table){compressor, checksum, .stored.folder = contents->temp_dir};
	XXH3_64bits_reset(checksum);

	int result = describe_tree(&writer);

	if (result == 0)
		result = append_tables(&writer, output, &squashfs->superblock);
	squashfs->tables_checksum = XXH3_64bits_digest(checksum);
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		table_release(tables[i]);
	free(writer.fragment_offsets.items);
	return result;
}
