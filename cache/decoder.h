/*
 * Turns stored blocks into a file's bytes: checks them, and unpacks those that are compressed. It
 * remembers the last few unpacked, since a fragment or a mapped file asks for each many times.
 * Any thread may call, without a lock, for entries that it holds.
 */
#pragma once

#include <pthread.h>
#include <sys/uio.h>

#include "cache/schedule/block_table.h"

/* Set @index, and leave the rest zero. */
struct decoder {
	const struct index *index;
	struct unpacked_block {
		pthread_mutex_t lock;
		uint64_t offset;
		int length; /* not above 0 while it is empty */
		uint8_t *data;
	} slots[11];
};

void decoder_destroy(struct decoder *decoder);

/* Whether the entry passes its checksum, which is computed once. NULL stands for a hole. */
bool decoder_verify(const struct decoder *decoder, const struct piece *piece,
                    struct block_entry *entry);

static inline bool decoder_needs_spare(const struct piece *piece)
{
	return piece->block.codec != CODEC_RAW && piece->block.codec != CODEC_HOLE;
}

/*
 * Points @part at a range of a verified piece: where it lies, or else unpacked into @spare. Gives
 * 0, -ENOMEM, or -EBADMSG for a block that does not unpack, which is then no longer verified.
 */
int decoder_lend(struct decoder *decoder, const struct piece *piece, struct block_entry *entry,
                 struct piece_range range, uint8_t *spare, struct iovec *part);
