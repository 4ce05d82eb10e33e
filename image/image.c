#include "image/image.h"

#include <xxhash.h>

int image_open(const char *location, const struct store_options *options, struct image **out,
               struct error *error)
{
	AUTO(image) image = calloc(1, sizeof(*image));
	uint8_t superblock[SQUASHFS_SUPERBLOCK_BYTES];

	if (!image)
		return error_no_memory(error);

	int status = store_open(location, options, &image->store, error);

	if (status == 0)
		status = index_open(image->store, &image->index, error);
	if (status == 0)
		status = store_read(image->store, 0, sizeof(superblock), superblock, error);
	if (status < 0)
		return status;
	if (XXH3_64bits(superblock, sizeof(superblock)) !=
	    index_summary(image->index)->superblock_checksum)
		return error_say(error, -EIO, "%s: its superblock does not match its index",
		                 store_name(image->store));
	*out = TAKE(image);
	return 0;
}

void image_cancel(struct image *image)
{
	store_cancel(image->store);
	if (image->index_store)
		store_cancel(image->index_store);
}

void image_close(struct image *image)
{
	if (!image)
		return;
	index_close(image->index);
	store_close(image->index_store);
	store_close(image->store);
	free(image);
}
