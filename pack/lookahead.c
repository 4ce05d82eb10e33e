#include "pack/lookahead.h"

#include <fcntl.h>

#define LOOKAHEAD_BYTES (16 * MIB)
/* The kernel cuts a piece of advice down to its readahead window, which is at least this. */
#define ADVICE_BYTES (128 * KIB)

static void close_up_to(struct lookahead *lookahead, size_t end)
{
	for (; lookahead->closed < end; lookahead->closed++) {
		struct origin_file *file = &lookahead->files[lookahead->closed % LOOKAHEAD_FILES];

		lookahead->open_bytes -= file->size;
		origin_close(file);
	}
}

int lookahead_next(struct lookahead *lookahead, struct origin_file **out, struct error *error)
{
	close_up_to(lookahead, lookahead->given);
	while (lookahead->opened <
	               MIN(lookahead->survey->count, lookahead->closed + LOOKAHEAD_FILES) &&
	       lookahead->open_bytes < LOOKAHEAD_BYTES) {
		struct origin_file *file = &lookahead->files[lookahead->opened % LOOKAHEAD_FILES];
		int result =
			origin_open(lookahead->survey->origins,
		                    lookahead->survey->files[lookahead->opened].inode, file, error);

		if (result < 0)
			return result;
		for (uint64_t done = 0; done < file->size; done += ADVICE_BYTES)
			posix_fadvise(file->fd, file->offset + done,
			              MIN(file->size - done, ADVICE_BYTES), POSIX_FADV_WILLNEED);
		lookahead->open_bytes += file->size;
		lookahead->opened++;
	}
	*out = &lookahead->files[lookahead->given++ % LOOKAHEAD_FILES];
	return 0;
}

void lookahead_release(struct lookahead *lookahead)
{
	close_up_to(lookahead, lookahead->opened);
}
