#include "pack/lookahead.h"

#include "base/io.h"

#define LOOKAHEAD_BYTES (16 * MIB)

static void close_up_to(struct lookahead *lookahead, size_t end)
{
	for (; lookahead->closed < end; lookahead->closed++) {
		struct source_file *file = &lookahead->files[lookahead->closed % LOOKAHEAD_FILES];

		lookahead->open_bytes -= file->size;
		source_close(file);
	}
}

int lookahead_next(struct lookahead *lookahead, struct source_file **out, struct error *error)
{
	close_up_to(lookahead, lookahead->given);
	while (lookahead->opened <
	               MIN(lookahead->positions->count, lookahead->closed + LOOKAHEAD_FILES) &&
	       lookahead->open_bytes < LOOKAHEAD_BYTES) {
		struct source_file *file = &lookahead->files[lookahead->opened % LOOKAHEAD_FILES];
		int result = source_open(lookahead->positions->sources,
		                         lookahead->positions->files[lookahead->opened].inode, file,
		                         error);

		if (result < 0)
			return result;
		io_read_ahead(file->fd, file->size, file->offset);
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
