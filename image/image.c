/* Finds an image's index: at its end, beside it, or by building one. */
#include "image/image.h"

#include <string.h>
#include <xxhash.h>

#include "base/log.h"
#include "base/text.h"
#include "image/foreign.h"
#include "image/scan.h"
#include "image/squashfs.h"

/* Larger tables are left to `verify`, so that opening stays quick. */
#define MAX_CHECKED_TABLE_BYTES (8 * MIB)

static int refuse(struct image *image, int status, const char *cause, struct error *error)
{
	return error_say(error, status, "%s: %s", store_name(image->store), cause);
}

static int open_store(const char *location, const struct store_options *options, struct image **out,
                      struct error *error)
{
	struct image *image = *out = calloc(1, sizeof(*image));
	int status = image ? store_open(location, options, &image->store, error)
	                   : error_no_memory(error);

	if (status < 0)
		return status;
	if (store_size(image->store) == 0)
		return refuse(image, -EMEDIUMTYPE, "it is empty", error);

	size_t length = MIN(store_size(image->store), SQUASHFS_SUPERBLOCK_BYTES);

	status = store_read(image->store, 0, length, image->superblock.bytes, error);
	if (status == 0 && length < SQUASHFS_SUPERBLOCK_BYTES &&
	    le32_get(*(const le32 *)image->superblock.bytes) == SQUASH_MAGIC)
		return refuse(image, -EIO, "it is truncated inside its superblock", error);
	return status;
}

static int decode_superblock(struct image *image, struct error *error)
{
	int status = superblock_decode(&image->superblock, store_size(image->store), error);

	if (status < 0)
		error_prefix(error, "%s", store_name(image->store));
	return status;
}

static bool index_fits_superblock(const struct image *image)
{
	return memcmp(index_summary(image->index)->superblock, image->superblock.bytes,
	              SQUASHFS_SUPERBLOCK_BYTES) == 0;
}

/* Appending moves several fields at once, where damage hits one. */
static bool was_appended_to(const struct image *image)
{
	const struct squash_superblock *before =
		(const void *)index_summary(image->index)->superblock;
	const struct squash_superblock *now = (const void *)image->superblock.bytes;

	return le32_get(now->inode_count) > le32_get(before->inode_count) &&
	       le64_get(now->directory_table) != le64_get(before->directory_table) &&
	       le64_get(now->bytes_used) != le64_get(before->bytes_used);
}

/*
 * Without its footer, our image would pass for a plain SquashFS, and be served without checksums.
 * The root node, which follows the padding, gives it away.
 */
static bool has_start_of_index(struct image *image)
{
	uint64_t offset = ROUND_UP(image->superblock.tables_end, SQUASH_PADDING_BYTES);
	struct disk_node root;

	return offset + sizeof(root) <= store_size(image->store) &&
	       store_read(image->store, offset, sizeof(root), &root, NULL) == 0 &&
	       S_ISDIR(le16_get(root.mode)) && le40_get(root.name_offset) == 0 &&
	       root.name_bytes == 0 && le32_get(root.parent) == ROOT_NODE &&
	       le32_get(root.inode) == ROOT_NODE;
}

/* Gives -ENOMSG for a plain SquashFS, and -ESTALE for ours after mksquashfs appended to it. */
static int open_own_index(struct image *image, struct error *error)
{
	int status = index_open(image->store, &image->index, error);

	if (status == -ENOMSG) {
		status = decode_superblock(image, error);
		if (status == 0 && has_start_of_index(image))
			return refuse(
				image, -EIO,
				"it is truncated, or damaged at its end: its index has no footer",
				error);
		return status < 0 ? status : -ENOMSG;
	}
	if (status < 0)
		return status;
	if (index_summary(image->index)->foreign || index_summary(image->index)->is_loose)
		return refuse(image, -EMEDIUMTYPE, "it is an index; name the image beside it",
		              error);
	if (index_fits_superblock(image))
		return decode_superblock(image, error);
	if (was_appended_to(image))
		return refuse(image, -ESTALE, "it was appended to, so its own index is stale",
		              error);
	return refuse(image, -EIO, "its superblock is damaged", error);
}

static void drop_index(struct image *image)
{
	index_close(TAKE(image->index));
	store_close(TAKE(image->index_store));
}

char *image_index_location(const char *location)
{
	bool is_web = strncasecmp(location, "http://", 7) == 0 ||
	              strncasecmp(location, "https://", 8) == 0;
	int path_bytes = strcspn(location, is_web ? "?#" : "");

	return text_format("%.*s" INDEX_SUFFIX "%s", path_bytes, location, location + path_bytes);
}

static int check_index_beside(struct image *image, struct error *error)
{
	const struct index_summary *summary = index_summary(image->index);
	const struct superblock *superblock = &image->superblock;
	bool fits = !summary->is_loose && index_fits_superblock(image) &&
	            summary->data_end <= superblock->tables_offset;
	uint64_t checksum = summary->tables_checksum;

	/* A reproducible build can give two trees one superblock. */
	if (fits && superblock->tables_end - superblock->tables_offset <= MAX_CHECKED_TABLE_BYTES) {
		int status = scan_checksum(image->store, superblock->tables_offset,
		                           superblock->tables_end, -1, &checksum, error);

		if (status < 0)
			return status;
	}
	if (fits && checksum == summary->tables_checksum)
		return 0;
	return error_say(error, -ESTALE, "%s is stale: the image has changed since it was indexed",
	                 store_name(image->index_store));
}

static int open_index_beside(struct image *image, const char *location,
                             const struct store_options *options, struct error *error)
{
	AUTO_FREE char *index_location = image_index_location(location);
	int status = index_location
	                     ? store_open(index_location, options, &image->index_store, error)
	                     : error_no_memory(error);

	if (status == 0)
		status = index_open(image->index_store, &image->index, error);
	if (status == 0)
		status = check_index_beside(image, error);
	if (status < 0)
		drop_index(image);
	return status;
}

/* Where the image's name is a link, the index may lie beside the link or beside the file. */
static int find_index_beside(struct image *image, const char *location,
                             const struct store_options *options, struct error *error)
{
	int status = open_index_beside(image, location, options, error);

	if (status != -ENOENT || store_is_remote(image->store))
		return status;

	AUTO_FREE char *file = realpath(location, NULL);

	return file ? open_index_beside(image, file, options, error) : status;
}

/* Stands for the data of a local file: no write leaves all of this as it was. */
static uint64_t stamp_of(const char *location)
{
	struct stat file = {0};

	stat(location, &file);

	uint64_t fields[] = {file.st_dev,          file.st_ino,         file.st_mtim.tv_sec,
	                     file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec};

	return XXH3_64bits(fields, sizeof(fields));
}

/* @error says why no index serves. */
static int build_index(struct image *image, const char *location, bool is_plain,
                       struct error *error)
{
	struct error why = *error;

	if (store_is_remote(image->store))
		return error_say(
			error, -EIO,
			"%s; a remote SquashFS needs a current index from 'stridefs index' beside it",
			why.message);

	int status = foreign_index(image->store, &image->superblock, stamp_of(location),
	                           &image->index, error);

	if (status == 0 && is_plain)
		log_notice(
			"%s is a plain SquashFS: its data have no checksums until 'stridefs index' is run on it",
			store_name(image->store));
	else if (status == 0)
		log_warning(
			"%s; using one built in memory, without checksums, until 'stridefs index' is run",
			why.message);
	return status;
}

static int open_index(struct image *image, const char *location,
                      const struct store_options *options, struct error *error)
{
	struct error beside_error;
	int own = open_own_index(image, error);

	if (own != -ENOMSG && own != -ESTALE && own != -EIO)
		return own;
	drop_index(image);

	/* An index beside it also rescues an image that has lost its footer. */
	int decoded = superblock_decode(&image->superblock, store_size(image->store), NULL);

	if (decoded < 0)
		return own == -ESTALE ? decode_superblock(image, error) : own;

	int beside = find_index_beside(image, location, options, &beside_error);

	if (beside == 0)
		return 0;
	if (own == -EIO)
		return own;
	if (own == -ENOMSG || beside != -ENOENT)
		*error = beside_error;
	return build_index(image, location, own == -ENOMSG && beside == -ENOENT, error);
}

static int attach_disk_cache(struct image *image, struct error *error)
{
	const uint64_t *identity = index_summary(image->index)->identity;
	int status = store_attach_disk_cache(image->store, identity, error);

	if (status < 0 || !image->index_store)
		return status;
	return store_attach_disk_cache(image->index_store, (uint64_t[]){~identity[0], identity[1]},
	                               error);
}

int image_open(const char *location, const struct store_options *options, struct image **out,
               struct error *error)
{
	AUTO(image) image = NULL;
	struct error unheard;
	int status = open_store(location, options, &image, error);

	if (status == 0)
		status = open_index(image, location, options, error ? error : &unheard);
	if (status == 0)
		status = attach_disk_cache(image, error);
	if (status == 0 && index_summary(image->index)->foreign)
		image->stamp = stamp_of(location);
	if (status == 0)
		*out = TAKE(image);
	return status;
}

int image_open_unindexed(const char *location, const struct store_options *options,
                         struct image **out, struct error *error)
{
	AUTO(image) image = NULL;
	int status = open_store(location, options, &image, error);

	if (status < 0)
		return status;
	status = open_own_index(image, error);
	if (status == 0)
		return refuse(image, -EEXIST,
		              "it was packed by stridefs, and has its index already", error);
	if (status != -ENOMSG && status != -ESTALE && status != -EIO)
		return status;
	drop_index(image);

	status = decode_superblock(image, error);
	if (status == 0)
		status = foreign_index(image->store, &image->superblock, stamp_of(location),
		                       &image->index, error);
	if (status == 0)
		*out = TAKE(image);
	return status;
}

void image_cancel(struct image *image)
{
	store_cancel(image->store);
	if (image->index_store)
		store_cancel(image->index_store);
	for (size_t i = 0; i < image->layers.count; i++)
		image_cancel(image->layers.items[i]);
}

void image_close(struct image *image)
{
	if (!image)
		return;
	drop_index(image);
	store_close(image->store);
	for (size_t i = 0; i < image->layers.count; i++)
		image_close(image->layers.items[i]);
	free(image->layers.items);
	free(image);
}
