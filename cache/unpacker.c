#include "cache/unpacker.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "image/block.h"

#define SLOTS 11

struct slot {
	pthread_mutex_t lock;
	uint64_t offset;
	int length; /* not above 0 while it is empty */
	uint8_t *data;
};

struct unpacker {
	struct slot slots[SLOTS];
};

struct unpacker *unpacker_new(void)
{
	struct unpacker *unpacker = calloc(1, sizeof(*unpacker));

	for (int i = 0; unpacker && i < SLOTS; i++)
		pthread_mutex_init(&unpacker->slots[i].lock, NULL);
	return unpacker;
}

void unpacker_free(struct unpacker *unpacker)
{
	for (int i = 0; unpacker && i < SLOTS; i++)
		free(unpacker->slots[i].data);
	free(unpacker);
}

static int slot_copy(struct slot *slot, const struct block *block, const void *stored,
                     uint32_t from, uint32_t length, void *out)
{
	if (!slot->data && !(slot->data = malloc(MAX_UNPACKED_BYTES)))
		return -ENOMEM;
	if (slot->length <= 0 || slot->offset != block->offset) {
		slot->offset = block->offset;
		slot->length = block_unpack(block, stored, slot->data);
	}
	if (slot->length < 0 || block->skip_bytes + block->bytes > (uint32_t)slot->length)
		return -EIO;
	memcpy(out, slot->data + block->skip_bytes + from, length);
	return 0;
}

int unpacker_copy(struct unpacker *unpacker, const struct block *block, const void *stored,
                  uint32_t from, uint32_t length, void *out)
{
	struct slot *slot = &unpacker->slots[block->offset % SLOTS];

	pthread_mutex_lock(&slot->lock);
	int status = slot_copy(slot, block, stored, from, length, out);

	pthread_mutex_unlock(&slot->lock);
	return status;
}
