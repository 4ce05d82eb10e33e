#include "pack/table.h"

#include <string.h>

static int store_piece(struct table *table, struct error *error)
{
	uint64_t offset = spool_bytes(&table->stored);
	const uint8_t *packed;
	int packed_bytes =
		compressor_pack(table->compressor, table->piece, table->piece_bytes, &packed);

	if (packed_bytes < 0 || array_push(&table->piece_offsets, offset) < 0)
		return error_no_memory(error);
	if (offset > UINT32_MAX)
		return error_say(
			error, -EFBIG,
			"too many files for one image: a SquashFS table is limited to 4 GiB");

	size_t bytes = packed_bytes ? (size_t)packed_bytes : table->piece_bytes;
	le16 header = le16_of(packed_bytes ? bytes : bytes | SQUASH_PIECE_IS_RAW);
	int result = spool_append(&table->stored, &header, sizeof(header), error);

	if (result < 0)
		return result;
	return spool_append(&table->stored, packed_bytes ? packed : table->piece, bytes, error);
}

static void end_piece(struct table *table)
{
	if (table->status == 0 && table->piece_bytes > 0)
		table->status = store_piece(table, &table->error);
	table->piece_bytes = 0;
}

void table_write(struct table *table, const void *data, size_t length)
{
	for (size_t done = 0; done < length;) {
		size_t bytes = MIN(length - done, SQUASH_PIECE_BYTES - table->piece_bytes);

		memcpy(table->piece + table->piece_bytes, (const uint8_t *)data + done, bytes);
		table->piece_bytes += bytes;
		done += bytes;
		if (table->piece_bytes == SQUASH_PIECE_BYTES)
			end_piece(table);
	}
}

int table_finish(struct table *table, struct output *output, struct error *error)
{
	uint8_t buffer[64 * KIB];

	end_piece(table);

	uint64_t total = spool_bytes(&table->stored);
	int result = table->status;

	if (result < 0)
		*error = table->error;
	for (uint64_t offset = 0; offset < total && result == 0; offset += sizeof(buffer)) {
		size_t bytes = MIN(total - offset, sizeof(buffer));

		result = spool_read(&table->stored, offset, buffer, bytes, error);
		if (result < 0)
			break;
		XXH3_64bits_update(table->checksum, buffer, bytes);
		result = output_append(output, buffer, bytes, error);
	}
	return result;
}

int table_finish_with_list(struct table *table, struct output *output, uint64_t *list_offset,
                           struct error *error)
{
	uint64_t start = output->bytes;
	int result = table_finish(table, output, error);

	*list_offset = output->bytes;
	for (size_t i = 0; i < table->piece_offsets.count && result == 0; i++) {
		le64 pointer = le64_of(start + table->piece_offsets.items[i]);

		XXH3_64bits_update(table->checksum, &pointer, sizeof(pointer));
		result = output_append(output, &pointer, sizeof(pointer), error);
	}
	return result;
}

void table_release(struct table *table)
{
	spool_release(&table->stored);
	free(table->piece_offsets.items);
}
