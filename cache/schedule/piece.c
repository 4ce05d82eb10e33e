#include "cache/schedule/piece.h"

#include <string.h>

int piece_look_up(struct piece *piece, struct index *index, const struct node *file,
                  uint64_t number)
{
	piece->inode = file->inode;
	piece->slice = piece->tiers = 0;
	piece->offset = number * node_block_bytes(file);
	piece->record = file->first + number;
	return index_block(index, file, number, &piece->block);
}

bool piece_can_be_sliced(const struct piece *piece)
{
	return piece->block.codec == CODEC_RAW && piece->block.bytes == BLOCK_BYTES &&
	       piece->block.stored_bytes == BLOCK_BYTES;
}

struct piece piece_slice(const struct piece *whole, uint64_t offset)
{
	uint64_t before = (offset - whole->offset) / SLICE_BYTES;
	struct piece slice = *whole;

	slice.slice = before + 1;
	slice.offset += before * SLICE_BYTES;
	slice.block.bytes = SLICE_BYTES;
	return slice;
}

int piece_queue_push(struct piece_queue *queue, const struct piece *piece)
{
	return array_push(&queue->pieces, *piece);
}

const struct piece *piece_queue_peek(const struct piece_queue *queue)
{
	return queue->first < queue->pieces.count ? &queue->pieces.items[queue->first] : NULL;
}

void piece_queue_pop(struct piece_queue *queue)
{
	size_t left = queue->pieces.count - ++queue->first;

	if (queue->first <= left)
		return;
	memcpy(queue->pieces.items, queue->pieces.items + queue->first,
	       left * sizeof(struct piece));
	queue->pieces.count = left;
	queue->first = 0;
}

void piece_queue_clear(struct piece_queue *queue)
{
	free(queue->pieces.items);
	*queue = (struct piece_queue){0};
}
