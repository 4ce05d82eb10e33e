#include "image/squashfuse.h"

#include <squashfuse/squashfuse.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

int squashfuse_unpack(enum codec codec, const void *stored, size_t stored_bytes, void *unpacked,
                      size_t capacity)
{
	sqfs_decompressor unpack = sqfs_decompressor_get(codec);

	if (!unpack || unpack((void *)stored, stored_bytes, unpacked, &capacity) != SQFS_OK)
		return -EIO;
	return capacity;
}

struct squashfuse {
	sqfs image;
	sqfs_inode inode;
	sqfs_blocklist blocks;
	sqfs_dir listing;
	char name[UINT16_MAX + 2]; /* the library takes a name's length as it comes */
};

struct squashfuse *squashfuse_open(int fd, uint64_t *root_reference)
{
	AUTO_FREE struct squashfuse *reader = calloc(1, sizeof(*reader));

	if (!reader || sqfs_init(&reader->image, fd, 0) != SQFS_OK)
		return NULL;
	*root_reference = sqfs_inode_root(&reader->image);
	return TAKE(reader);
}

int squashfuse_inode(struct squashfuse *reader, uint64_t reference, struct foreign_inode *inode)
{
	sqfs_inode *found = &reader->inode;

	if (sqfs_inode_get(&reader->image, found, reference) != SQFS_OK)
		return -EIO;
	*inode = (struct foreign_inode){
		.number = found->base.inode_number,
		.links = found->nlink,
		.mtime = found->base.mtime,
		.mode = sqfs_mode(found->base.inode_type) | (found->base.mode & ALLPERMS),
	};
	if (S_ISREG(inode->mode)) {
		inode->size = found->xtra.reg.file_size;
		sqfs_blocklist_init(&reader->image, found, &reader->blocks);
	} else if (S_ISLNK(inode->mode)) {
		inode->size = found->xtra.symlink_size;
	} else if (S_ISCHR(inode->mode) || S_ISBLK(inode->mode)) {
		inode->device = makedev(found->xtra.dev.major, found->xtra.dev.minor);
	}
	return 0;
}

int squashfuse_target(struct squashfuse *reader, char target[MAX_TARGET_BYTES + 1])
{
	size_t size = MAX_TARGET_BYTES + 1;

	return sqfs_readlink(&reader->image, &reader->inode, target, &size) == SQFS_OK ? 0 : -EIO;
}

int squashfuse_next_extent(struct squashfuse *reader, struct foreign_extent *extent)
{
	uint32_t fragment_number = reader->inode.xtra.reg.frag_idx;
	struct squashfs_fragment_entry fragment;

	*extent = (struct foreign_extent){0};
	if (reader->blocks.remain > 0) {
		if (sqfs_blocklist_next(&reader->blocks) != SQFS_OK)
			return -EIO;
		extent->offset = reader->blocks.block;
		sqfs_data_header(reader->blocks.header, &extent->compressed, &extent->stored_bytes);
		return 0;
	}
	if (fragment_number >= reader->image.sb.fragments ||
	    sqfs_frag_entry(&reader->image, &fragment, fragment_number) != SQFS_OK)
		return -EIO;
	extent->offset = fragment.start_block;
	extent->skip_bytes = reader->inode.xtra.reg.frag_off;
	extent->is_fragment = true;
	sqfs_data_header(fragment.size, &extent->compressed, &extent->stored_bytes);
	return 0;
}

int squashfuse_list(struct squashfuse *reader, uint64_t reference)
{
	sqfs_inode folder;

	if (sqfs_inode_get(&reader->image, &folder, reference) != SQFS_OK ||
	    sqfs_dir_open(&reader->image, &folder, &reader->listing, 0) != SQFS_OK)
		return -EIO;
	return 0;
}

int squashfuse_next_entry(struct squashfuse *reader, const char **name, uint64_t *reference)
{
	sqfs_dir_entry entry;
	sqfs_err status = SQFS_OK;

	sqfs_dentry_init(&entry, reader->name);
	if (!sqfs_dir_next(&reader->image, &reader->listing, &entry, &status))
		return status == SQFS_OK ? 0 : -EIO;
	*name = sqfs_dentry_name(&entry);
	*reference = sqfs_dentry_inode(&entry);
	return sqfs_dentry_name_size(&entry);
}
