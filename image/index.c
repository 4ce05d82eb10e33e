/* Opening an index, and decoding and checking its records. */
#include "image/index.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "base/log.h"
#include "image/layered.h"
#include "image/pages.h"
#include "image/read_buffer.h"

struct index {
	struct footer footer;
	const char *name;
	atomic_bool damage_logged;
	atomic_bool page_failed;
	atomic_int outage; /* why the store was last out of reach */

	/* One of these three. */
	struct layered *layered;
	struct pages *pages;
	uint8_t *mapping;
	size_t mapping_bytes;
};

static int read_footer(struct store *store, unsigned flags, struct footer *footer,
                       struct error *error)
{
	AUTO_READ_BUFFER struct read_buffer buffer = {0};
	uint64_t size = store_size(store);

	if (size < FOOTER_BYTES)
		return error_say(error, -ENOMSG, "%s: it is too short to hold a stridefs index",
		                 store_name(store));

	int status = read_buffer_fill(&buffer, store, size - FOOTER_BYTES, FOOTER_BYTES, flags);

	if (status < 0)
		return error_say(error, status, "%s", buffer.request.error.message);
	status = footer_decode((const void *)buffer.request.data, size, footer, error);
	if (status < 0)
		error_prefix(error, "%s", store_name(store));
	return status;
}

int index_open(struct store *store, struct index **out, struct error *error)
{
	AUTO(index) index = calloc(1, sizeof(*index));

	if (!index)
		return error_no_memory(error);

	int status = read_footer(store, 0, &index->footer, error);

	/* A cache may hold a bad copy. */
	if (status == -EIO || status == -ENOMSG || status == -EPROTONOSUPPORT)
		status = read_footer(store, STORE_FRESH, &index->footer, error);
	if (status < 0)
		return status;
	index->name = store_name(store);
	index->pages = pages_new(store, &index->footer);
	if (!index->pages)
		return error_no_memory(error);
	*out = TAKE(index);
	return 0;
}

int index_open_memory(int fd, struct index **out, struct error *error)
{
	AUTO(index) index = calloc(1, sizeof(*index));
	off_t size = lseek(fd, 0, SEEK_END);

	if (!index)
		return error_no_memory(error);
	assert(size >= FOOTER_BYTES);

	uint8_t *mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);

	if (mapping == MAP_FAILED)
		return error_set(error, -errno, "cannot map the index");
	index->name = "in memory";
	index->mapping = mapping;
	index->mapping_bytes = size;

	int status = footer_decode((const void *)(mapping + size - FOOTER_BYTES), size,
	                           &index->footer, error);

	if (status == 0)
		*out = TAKE(index);
	return status;
}

int index_open_layers(struct index *const *layers, size_t count, struct index **out,
                      struct error *error)
{
	AUTO(index) index = calloc(1, sizeof(*index));
	int status =
		index ? layered_open(layers, count, &index->layered, &index->footer.summary, error)
		      : error_no_memory(error);

	if (status < 0)
		return status;
	index->name = layers[0]->name;
	*out = TAKE(index);
	return 0;
}

uint64_t index_layer_address(const struct index *index, size_t layer)
{
	return layered_address(index->layered, layer);
}

/* NULL past the last, and if it has none. */
static struct index *layer_of(const struct index *index, size_t layer)
{
	return index->layered ? layered_layer(index->layered, layer) : NULL;
}

void index_close(struct index *index)
{
	if (!index)
		return;
	if (index->mapping)
		munmap(index->mapping, index->mapping_bytes);
	pages_free(index->pages);
	layered_close(index->layered);
	free(index);
}

const struct index_summary *index_summary(const struct index *index)
{
	return &index->footer.summary;
}

void index_set_memory_limit(struct index *index, uint64_t limit_bytes)
{
	double share = (double)limit_bytes / (double)index_summary(index)->index_bytes;

	for (size_t i = 0; layer_of(index, i); i++)
		index_set_memory_limit(
			layer_of(index, i),
			(uint64_t)(MIN(share, 2) *
		                   (double)index_summary(layer_of(index, i))->index_bytes));
	if (index->pages)
		pages_set_limit(index->pages, limit_bytes);
}

uint64_t index_memory_bytes(struct index *index)
{
	uint64_t bytes = index->pages ? pages_memory_bytes(index->pages) : index->mapping_bytes;

	for (size_t i = 0; layer_of(index, i); i++)
		bytes += index_memory_bytes(layer_of(index, i));
	return bytes;
}

int index_preload(struct index *index)
{
	int status = index->pages ? pages_preload(index->pages) : 0;

	for (size_t i = 0; status == 0 && layer_of(index, i); i++)
		status = index_preload(layer_of(index, i));
	return status;
}

int index_damaged(struct index *index, const char *what, uint64_t number)
{
	if (!atomic_exchange(&index->damage_logged, true))
		log_error("%s: the index is damaged: invalid %s %" PRIu64, index->name, what,
		          number);
	return -EIO;
}

bool index_has_failed(struct index *index)
{
	for (size_t i = 0; layer_of(index, i); i++)
		if (index_has_failed(layer_of(index, i)))
			return true;
	return index->damage_logged || index->page_failed;
}

int index_outage(struct index *index, struct error *error)
{
	int status = index->outage;

	for (size_t i = 0; layer_of(index, i); i++)
		if ((status = index_outage(layer_of(index, i), error)) < 0)
			return status;
	return status < 0 ? error_say(error, status, "%s is out of reach", index->name) : 0;
}

static bool fits(uint64_t first, uint64_t count, uint64_t total)
{
	return first <= total && count <= total - first;
}

static void read_mapping(const struct index *index, uint64_t offset, size_t length, void *data)
{
	const struct disk_page *pages = (const void *)(index->mapping + index->footer.pages_offset);

	for (size_t done = 0; done < length;) {
		size_t within = (offset + done) % INDEX_PAYLOAD_BYTES;
		size_t part = MIN(length - done, INDEX_PAYLOAD_BYTES - within);

		memcpy((uint8_t *)data + done,
		       pages[(offset + done) / INDEX_PAYLOAD_BYTES].payload + within, part);
		done += part;
	}
}

static int read_section(struct index *index, const struct section *section, uint64_t offset,
                        size_t length, void *data)
{
	if (!fits(offset, length, section->bytes))
		return index_damaged(index, "reference to offset", offset);
	offset += section->offset;
	if (!index->pages) {
		read_mapping(index, offset, length, data);
		return 0;
	}

	int status = pages_read(index->pages, offset, length, data);

	if (status == 0)
		return 0;
	index->page_failed = true;
	if (status != -EIO)
		index->outage = status;
	return -EIO;
}

/* Parents come before their entries, so no chain of either can loop. */
static bool node_is_valid(const struct footer *footer, const struct node *node)
{
	if (node->number == ROOT_NODE ? !S_ISDIR(node->mode) || node->parent != ROOT_NODE
	                              : node->parent >= node->number || node->name_bytes == 0)
		return false;
	if (node->inode > node->number)
		return false;

	switch (node->mode & S_IFMT) {
	case S_IFREG:
		return node->size == 0 ||
		       (node->size <= INT64_MAX &&
		        fits(node->first, node_block_count(node), footer->summary.block_count));
	case S_IFDIR:
		return node->inode == node->number &&
		       (node->size == 0 ||
		        (node->first > node->number &&
		         fits(node->first, node->size, footer->summary.node_count)));
	case S_IFLNK:
		return node->size >= 1 && node->size <= MAX_TARGET_BYTES &&
		       fits(node->first, node->size, footer->names.bytes);
	case S_IFCHR:
	case S_IFBLK:
	case S_IFIFO:
	case S_IFSOCK:
		return node->size == 0;
	default:
		return false;
	}
}

static int read_nodes(struct index *index, uint32_t first, size_t count, struct disk_node *nodes)
{
	return read_section(index, &index->footer.nodes, (uint64_t)first * sizeof(*nodes),
	                    count * sizeof(*nodes), nodes);
}

static int decode_node(struct index *index, const struct disk_node *disk, uint32_t number,
                       struct node *node)
{
	*node = (struct node){
		.number = number,
		.parent = le32_get(disk->parent),
		.inode = le32_get(disk->inode),
		.links = le32_get(disk->links),
		.mtime = le32_get(disk->mtime),
		.mode = le16_get(disk->mode),
		.name_bytes = disk->name_bytes,
		.block_halvings = index->footer.summary.block_halvings,
		.name_offset = le40_get(disk->name_offset),
		.size = le64_get(disk->size),
		.first = le64_get(disk->first),
	};
	return node_is_valid(&index->footer, node) ? 0 : index_damaged(index, "node", number);
}

int index_node(struct index *index, uint32_t number, struct node *node)
{
	if (index->layered)
		return layered_node(index->layered, number, node);

	struct disk_node disk;
	int status = read_nodes(index, number, 1, &disk);

	return status < 0 ? status : decode_node(index, &disk, number, node);
}

int index_entry(struct index *index, const struct node *folder, uint64_t position,
                struct node *node)
{
	uint32_t parent = folder->number;

	if (!S_ISDIR(folder->mode))
		return -ENOTDIR;
	if (position >= folder->size)
		return -ENOENT;

	int status = index_node(index, folder->first + position, node);

	if (status == 0 && node->parent != parent)
		return index_damaged(index, "parent of node", node->number);
	return status;
}

int index_inode(struct index *index, const struct node *node, struct node *inode)
{
	int status = index_node(index, node->inode, inode);

	if (status == 0 && (inode->inode != inode->number || inode->mode != node->mode ||
	                    inode->size != node->size ||
	                    (S_ISREG(node->mode) && node->size > 0 && inode->first != node->first)))
		return index_damaged(index, "hard link at node", node->number);
	return status;
}

static int read_text(struct index *index, uint64_t offset, size_t length, char *text)
{
	int status = read_section(index, &index->footer.names, offset, length, text);

	text[length] = '\0';
	return status;
}

bool index_name_is_valid(const char *name, size_t length)
{
	return length >= 1 && length <= MAX_NAME_BYTES && strchrnul(name, '/') == name + length &&
	       (name[0] != '.' || (strcmp(name, ".") != 0 && strcmp(name, "..") != 0));
}

int index_name(struct index *index, const struct node *node, char name[MAX_NAME_BYTES + 1])
{
	if (node->number == ROOT_NODE) {
		name[0] = '\0';
		return 0;
	}
	if (index->layered)
		return index_name(layer_of(index, node->layer), node, name);

	int status = read_text(index, node->name_offset, node->name_bytes, name);

	if (status == 0 && !index_name_is_valid(name, node->name_bytes))
		return index_damaged(index, "name of node", node->number);
	return status;
}

#define LISTED_AT_ONCE 64

/* A folder's names lie side by side as a rule, so one read serves many. */
struct name_window {
	uint64_t offset;
	size_t length;
	char text[LISTED_AT_ONCE * MAX_NAME_BYTES];
};

static int read_listed_name(struct index *index, struct name_window *window,
                            const struct node *node, size_t names_left,
                            char name[MAX_NAME_BYTES + 1])
{
	const struct section *names = &index->footer.names;

	if (!fits(node->name_offset, node->name_bytes, names->bytes))
		return index_damaged(index, "name of node", node->number);
	if (!fits(node->name_offset - window->offset, node->name_bytes, window->length)) {
		window->offset = node->name_offset;
		window->length = MIN(names_left * node->name_bytes, names->bytes - window->offset);

		int status =
			read_section(index, names, window->offset, window->length, window->text);

		if (status < 0)
			return status;
	}
	memcpy(name, window->text + (node->name_offset - window->offset), node->name_bytes);
	name[node->name_bytes] = '\0';
	return index_name_is_valid(name, node->name_bytes)
	               ? 0
	               : index_damaged(index, "name of node", node->number);
}

int index_list(struct index *index, const struct node *folder, uint64_t position,
               index_visitor *visit, void *context)
{
	if (index->layered)
		return layered_list(index->layered, folder, position, false, visit, context);

	struct disk_node batch[LISTED_AT_ONCE];
	struct name_window window;
	char name[MAX_NAME_BYTES + 1];
	struct node node;
	int status = S_ISDIR(folder->mode) ? 0 : -ENOTDIR;

	window.offset = window.length = 0;
	for (; status == 0 && position < folder->size; position += LISTED_AT_ONCE) {
		size_t count = MIN(folder->size - position, LISTED_AT_ONCE);

		status = read_nodes(index, folder->first + position, count, batch);
		for (size_t i = 0; status == 0 && i < count; i++) {
			status = decode_node(index, &batch[i], folder->first + position + i, &node);
			if (status == 0 && node.parent != folder->number)
				status = index_damaged(index, "parent of node", node.number);
			if (status == 0)
				status = read_listed_name(index, &window, &node, count - i, name);
			if (status == 0 && !visit(context, &node, name))
				return 0;
		}
	}
	return status;
}

int index_list_as_source(struct index *index, const struct node *folder, uint64_t position,
                         index_visitor *visit, void *context)
{
	const struct section *order = &index->footer.source_order;
	char name[MAX_NAME_BYTES + 1];
	struct node node;
	le32 listed;

	if (index->layered)
		return layered_list(index->layered, folder, position, true, visit, context);
	if (order->bytes == 0 || !S_ISDIR(folder->mode))
		return index_list(index, folder, position, visit, context);
	for (; position < folder->size; position++) {
		int status = read_section(index, order, (folder->first + position) * sizeof(listed),
		                          sizeof(listed), &listed);

		if (status == 0)
			status = index_entry(index, folder, le32_get(listed), &node);
		if (status == -ENOENT)
			status = index_damaged(index, "source order of node", folder->number);
		if (status == 0)
			status = index_name(index, &node, name);
		if (status < 0 || !visit(context, &node, name))
			return status;
	}
	return 0;
}

int index_target(struct index *index, const struct node *link, char target[MAX_TARGET_BYTES + 1])
{
	if (!S_ISLNK(link->mode))
		return -EINVAL;
	if (index->layered)
		return index_target(layer_of(index, link->layer), link, target);

	int status = read_text(index, link->first, link->size, target);

	if (status == 0 && strlen(target) != link->size)
		return index_damaged(index, "link target of node", link->number);
	return status;
}

static bool block_is_valid(const struct footer *footer, const struct block *block)
{
	if (!fits(block->offset, block->stored_bytes, footer->summary.data_end))
		return false;

	switch (block->codec) {
	case CODEC_HOLE:
		return block->stored_bytes == 0 && block->skip_bytes == 0;
	case CODEC_RAW:
		return block->stored_bytes == block->bytes && block->skip_bytes == 0;
	case CODEC_ZLIB:
	case CODEC_LZO:
	case CODEC_XZ:
	case CODEC_LZ4:
	case CODEC_ZSTD:
		return block->stored_bytes >= 1 && block->stored_bytes <= MAX_UNPACKED_BYTES &&
		       fits(block->skip_bytes, block->bytes, MAX_UNPACKED_BYTES);
	default:
		return false;
	}
}

int index_place(struct index *index, const struct node *file, struct loose_place *place)
{
	struct disk_place disk = {0};
	int status = read_section(index, &index->footer.places,
	                          (uint64_t)file->inode * sizeof(disk), sizeof(disk), &disk);

	*place = (struct loose_place){le64_get(disk.offset), le32_get(disk.stamp)};
	if (status == 0 && (place->offset % STORE_ALIGNMENT ||
	                    !fits(place->offset, file->size, index->footer.summary.data_end)))
		return index_damaged(index, "place of node", file->number);
	return status;
}

static int loose_block(struct index *index, const struct node *file, uint64_t start,
                       struct block *block)
{
	uint32_t bytes = MIN(file->size - start, node_block_bytes(file));
	struct loose_place place;
	int status = index_place(index, file, &place);

	*block = (struct block){place.offset + start, .stored_bytes = bytes, .bytes = bytes,
	                        .codec = CODEC_RAW};
	return status;
}

int index_block(struct index *index, const struct node *file, uint64_t number, struct block *block)
{
	uint64_t step = node_block_bytes(file);
	uint64_t record = file->first + number;
	struct disk_block disk;

	if (!S_ISREG(file->mode) || number >= node_block_count(file))
		return -EINVAL;
	if (index->layered)
		return layered_block(index->layered, file, number, block);
	if (index->footer.summary.is_loose)
		return loose_block(index, file, number * step, block);

	int status = read_section(index, &index->footer.blocks, record * sizeof(disk), sizeof(disk),
	                          &disk);

	if (status < 0)
		return status;
	*block = (struct block){
		.offset = le64_get(disk.offset),
		.checksum = le64_get(disk.checksum),
		.stored_bytes = le32_get(disk.stored_bytes),
		.skip_bytes = le24_get(disk.skip_bytes),
		.bytes = MIN(file->size - number * step, step),
		.codec = disk.codec,
	};
	return block_is_valid(&index->footer, block) ? 0 : index_damaged(index, "block", record);
}

bool index_has_checksum_at(const struct index *index, uint64_t offset)
{
	return index->layered ? layered_has_checksum_at(index->layered, offset)
	                      : index->footer.summary.has_checksums;
}

int index_number_on_disk(struct index *index, uint32_t rank, uint32_t *number)
{
	if (index->layered)
		return layered_number_on_disk(index->layered, rank, number);

	le32 disk = {0};
	int status = read_section(index, &index->footer.disk_order, (uint64_t)rank * sizeof(disk),
	                          sizeof(disk), &disk);

	*number = le32_get(disk);
	return status;
}

int index_file_on_disk(struct index *index, uint32_t rank, struct node *file)
{
	uint32_t number;
	int status = index_number_on_disk(index, rank, &number);

	if (status == 0)
		status = index_node(index, number, file);
	if (status == 0 && !node_has_data(file))
		return index_damaged(index, "disk order at rank", rank);
	return status;
}
