#include "pack/catalog.h"

int catalog_add_copy(struct catalog *catalog, uint32_t original, struct error *error)
{
	catalog->copy_count++;
	return array_push(&catalog->files, catalog->files.items[original]) < 0
	               ? error_no_memory(error)
	               : 0;
}

static int add_file(struct catalog *catalog, const struct batch_file *file,
                    const struct stored_block *blocks, uint64_t offset, struct error *error)
{
	size_t block_count = DIVIDE_UP(file->bytes, BLOCK_BYTES);
	bool spooled = block_count > 1 || !file->starts;
	union catalog_file added = {.only_block = blocks[0]};
	int result = 0;

	added.offset += offset;
	if (spooled)
		added.first_record = spool_bytes(&catalog->records) / sizeof(struct stored_block);
	if (file->starts && array_push(&catalog->files, added) < 0)
		return error_no_memory(error);
	for (size_t i = 0; spooled && i < block_count && result == 0; i++) {
		struct stored_block block = blocks[i];

		block.offset += offset;
		result = spool_append(&catalog->records, &block, sizeof(block), error);
	}
	return result;
}

int catalog_add_batch(struct catalog *catalog, const struct batch *batch,
                      const struct stored_block *blocks, uint64_t offset, struct error *error)
{
	int result = 0;

	for (size_t i = 0; i < batch->file_count && result == 0; i++) {
		const struct batch_file *file = &batch->files[i];

		if (file->original == file->data) {
			result = add_file(catalog, file, blocks, offset, error);
			blocks += DIVIDE_UP(file->bytes, BLOCK_BYTES);
		} else {
			result = catalog_add_copy(catalog, file->original, error);
		}
	}
	return result;
}

int catalog_block(const struct catalog *catalog, const struct node *file, uint64_t number,
                  struct block *block, struct error *error)
{
	const union catalog_file *noted = &catalog->files.items[file->first];
	struct stored_block stored = noted->only_block;
	int result = 0;

	if (file->size > BLOCK_BYTES)
		result = spool_read(&catalog->records,
		                    (noted->first_record + number) * sizeof(stored), &stored,
		                    sizeof(stored), error);
	*block = (struct block){
		.offset = stored.offset,
		.checksum = stored.checksum,
		.stored_bytes = stored.stored_bytes,
		.skip_bytes = stored.skip_bytes,
		.bytes = MIN(file->size - number * BLOCK_BYTES, BLOCK_BYTES),
		.codec = stored.codec,
	};
	return result;
}

void catalog_release(struct catalog *catalog)
{
	free(catalog->files.items);
	spool_release(&catalog->records);
}
