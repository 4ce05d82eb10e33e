#include "image/superblock.h"

#include <inttypes.h>
#include <string.h>

#include "image/squashfs.h"

#define MIN_BLOCK_LOG 12
#define MAX_BLOCK_LOG 20
#define LEGACY_LZMA 2
#define SIF_MAGIC_OFFSET 32

const char *superblock_codec_name(enum codec codec)
{
	static const char *const names[] = {
		[CODEC_ZLIB] = "gzip", [CODEC_LZO] = "lzo",   [CODEC_XZ] = "xz",
		[CODEC_LZ4] = "lz4",   [CODEC_ZSTD] = "zstd",
	};

	return codec < ARRAY_SIZE(names) ? names[codec] : NULL;
}

static bool is_consistent(const struct squash_superblock *disk, const struct superblock *superblock)
{
	uint16_t block_log = le16_get(disk->block_log);

	/* Even a piece of three stored bytes holds only so many inodes. */
	return block_log >= MIN_BLOCK_LOG && block_log <= MAX_BLOCK_LOG &&
	       superblock->block_bytes == UINT32_C(1) << block_log &&
	       superblock->tables_offset >= SQUASHFS_SUPERBLOCK_BYTES &&
	       superblock->tables_offset < superblock->tables_end &&
	       superblock->inode_count / (SQUASH_PIECE_BYTES / sizeof(struct squash_inode)) <=
	               (superblock->tables_end - superblock->tables_offset) / 3;
}

static int refuse_other_file(const char *start, struct error *error)
{
	if (memcmp(start + SIF_MAGIC_OFFSET, "SIF_MAGIC", strlen("SIF_MAGIC")) == 0)
		return error_say(
			error, -EMEDIUMTYPE,
			"it is an Apptainer SIF; 'apptainer sif dump ID FILE > IMAGE' takes out the SquashFS that 'apptainer sif list FILE' shows");
	return error_say(
		error, -EMEDIUMTYPE,
		"it is not a stridefs or SquashFS image, which 'stridefs pack' makes; it begins with '%.60s'",
		*start ? start : "\\x00");
}

int superblock_decode(struct superblock *superblock, uint64_t file_bytes, struct error *error)
{
	const struct squash_superblock *disk = (const void *)superblock->bytes;

	superblock->inode_count = le32_get(disk->inode_count);
	superblock->block_bytes = le32_get(disk->block_bytes);
	superblock->codec = le16_get(disk->compressor);
	superblock->tables_offset = le64_get(disk->inode_table);
	superblock->tables_end = le64_get(disk->bytes_used);

	if (le32_get(disk->magic) != SQUASH_MAGIC)
		return refuse_other_file((const char *)superblock->bytes, error);
	if (le16_get(disk->major_version) != 4 || le16_get(disk->minor_version) != 0)
		return error_say(error, -EPROTONOSUPPORT,
		                 "it is SquashFS %u.%u, and only 4.0 is supported",
		                 le16_get(disk->major_version), le16_get(disk->minor_version));
	if (superblock->codec == LEGACY_LZMA)
		return error_say(
			error, -EPROTONOSUPPORT,
			"it uses the legacy lzma compressor; unpack it with 'unsquashfs', and pack the folder");
	if (!superblock_codec_name(superblock->codec))
		return error_say(
			error, -EPROTONOSUPPORT,
			"it uses compressor %u, and only gzip, lz4, lzo, xz and zstd are supported",
			superblock->codec);
	if (!is_consistent(disk, superblock))
		return error_say(error, -EIO, "its superblock is damaged");
	if (superblock->tables_end > file_bytes)
		return error_say(error, -EIO,
		                 "it is truncated: it has %" PRIu64 " of at least %" PRIu64
		                 " bytes",
		                 file_bytes, superblock->tables_end);
	return 0;
}
