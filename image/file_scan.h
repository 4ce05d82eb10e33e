/* Reads every file of an image once, checked and unpacked, in the order of the disk. One thread. */
#pragma once

#include "base/progress.h"
#include "image/disk_order.h"
#include "image/image.h"

struct file_scan;

/*
 * @memory_bytes is for the whole program, and 0 means half of what is free; this sets the index's
 * limit too. @progress gets the files and bytes. NULL if memory runs out.
 */
struct file_scan *file_scan_new(struct image *image, uint64_t memory_bytes, bool with_paths,
                                struct progress *progress, const char *activity);
void file_scan_free(struct file_scan *files);
DEFINE_AUTO(file_scan, file_scan_free);

/*
 * The next non-empty inode, as disk_order_next() gives it, and none twice. A walk of the tree finds
 * those that were passed over by file_scan_has_visited().
 */
const struct listed_file *file_scan_next(struct file_scan *files);
bool file_scan_has_visited(const struct file_scan *files, const struct node *file);

struct file_block {
	struct block block;  /* with a checksum, even if the index has none */
	const uint8_t *data; /* block.bytes of the file, until the next call; NULL for a hole */
};

/*
 * Reads block @number of @file; go through a file's blocks in order. Gives -EIO, and a cause that
 * does not name the file, if it is damaged. After any other error the image cannot be read on.
 */
int file_scan_read(struct file_scan *files, const struct node *file, uint64_t number,
                   struct file_block *out, struct error *error);

/* Whether file_scan_read() found damage in the inode that @file names. */
bool file_scan_found_damage(const struct file_scan *files, const struct node *file);
