#include "pack/spool.h"

#include <fcntl.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/io.h"
#include "base/text.h"

#define MEMORY_BYTES (16 * MIB)

int spool_failed(const char *folder, int code, struct error *error)
{
	return error_set(error, code, "cannot keep a temporary file in %s (see --temp-dir)",
	                 folder);
}

const char *spool_usual_folder(void)
{
	const char *folder = getenv("TMPDIR");

	return folder && *folder ? folder : "/var/tmp";
}

int spool_open_temporary(const char *folder, struct error *error)
{
	AUTO_FREE char *path = text_format("%s/.stridefs-XXXXXX", folder);

	if (!path)
		return error_no_memory(error);

	int fd = mkostemp(path, O_CLOEXEC);

	if (fd < 0)
		return spool_failed(folder, -errno, error);
	unlink(path);
	return fd;
}

int spool_flush(struct spool *spool, struct error *error)
{
	AUTO_CLOSE int opened = -1;

	if (spool->tail.count == 0)
		return 0;
	if (spool->file_bytes == 0) {
		spool->fd = opened = spool_open_temporary(spool->folder, error);
		if (opened < 0)
			return opened;
	}

	int result =
		io_write_at(spool->fd, spool->tail.items, spool->tail.count, spool->file_bytes);

	if (result < 0)
		return spool_failed(spool->folder, result, error);
	take_descriptor(&opened);
	spool->file_bytes += spool->tail.count;
	spool->tail.count = 0;
	return 0;
}

int spool_append(struct spool *spool, const void *data, size_t length, struct error *error)
{
	if (array_reserve(&spool->tail, spool->tail.count + length) < 0)
		return error_no_memory(error);
	memcpy(spool->tail.items + spool->tail.count, data, length);
	spool->tail.count += length;
	return spool->tail.count < MEMORY_BYTES ? 0 : spool_flush(spool, error);
}

int spool_read(const struct spool *spool, uint64_t offset, void *data, size_t length,
               struct error *error)
{
	size_t from_file = offset < spool->file_bytes ? MIN(length, spool->file_bytes - offset) : 0;
	int result = from_file ? io_read_at(spool->fd, data, from_file, offset) : 0;

	if (result < 0)
		return spool_failed(spool->folder, result, error);
	if (from_file < length)
		memcpy((uint8_t *)data + from_file,
		       spool->tail.items + (offset + from_file - spool->file_bytes),
		       length - from_file);
	return 0;
}

void spool_release(struct spool *spool)
{
	if (spool->file_bytes)
		close(spool->fd);
	free(spool->tail.items);
	*spool = (struct spool){.folder = spool->folder};
}
