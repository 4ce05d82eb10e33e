#include "cache/decoder.h"

#include <string.h>

#include "base/thread.h"
#include "image/block.h"

#define QUICKLY_UNPACKED_BYTES (16 * KIB)

void decoder_destroy(struct decoder *decoder)
{
	for (size_t i = 0; i < ARRAY_SIZE(decoder->slots); i++)
		free(decoder->slots[i].data);
}

/* A slice was checked with its whole block, when that arrived. */
bool decoder_verify(const struct decoder *decoder, const struct piece *piece,
                    struct block_entry *entry)
{
	if (!entry || entry->is_verified)
		return true;
	if (entry->slice || !block_is_intact(decoder->index, &piece->block, entry->data))
		return false;
	block_set_verified(entry, true);
	return true;
}

static int unpack(struct unpacked_block *slot, const struct block *block, const void *stored,
                  struct piece_range range, uint8_t *out)
{
	if (!out || (!slot->data && !(slot->data = malloc(MAX_UNPACKED_BYTES))))
		return -ENOMEM;
	if (slot->length <= 0 || slot->offset != block->offset) {
		slot->offset = block->offset;
		slot->length = block_unpack(block, stored, slot->data);
	}
	if (slot->length < 0 || block->skip_bytes + block->bytes > (uint32_t)slot->length)
		return -EBADMSG;
	memcpy(out, slot->data + block->skip_bytes + range.from, range.to - range.from);
	return 0;
}

int decoder_lend(struct decoder *decoder, const struct piece *piece, struct block_entry *entry,
                 struct piece_range range, uint8_t *spare, struct iovec *part)
{
	static uint8_t zeros[BLOCK_BYTES];

	part->iov_len = range.to - range.from;
	if (!decoder_needs_spare(piece)) {
		part->iov_base = entry ? entry->data + range.from : zeros;
		return 0;
	}

	struct unpacked_block *slot =
		&decoder->slots[piece->block.offset % ARRAY_SIZE(decoder->slots)];

	if (piece->block.stored_bytes > QUICKLY_UNPACKED_BYTES)
		thread_may_wait();
	pthread_mutex_lock(&slot->lock);
	int status = unpack(slot, &piece->block, entry->data, range, spare);

	pthread_mutex_unlock(&slot->lock);
	part->iov_base = spare;
	if (status == -EBADMSG)
		block_set_verified(entry, false);
	return status;
}
