/* Reads every file of an image once, checked and unpacked, in the order of the disk. One thread. */
#pragma once

#include "base/progress.h"
#include "image/image.h"

struct sweep;

/* Counts files and bytes in @progress, under @activity. NULL if memory runs out. */
struct sweep *sweep_new(struct image *image, struct progress *progress, const char *activity);
void sweep_free(struct sweep *sweep);
DEFINE_AUTO(sweep, sweep_free);

/*
 * Moves to the next non-empty inode; false at the end, or after an index_outage(). Those that a
 * damaged part of the index hides are passed over: a walk of the tree finds them by
 * sweep_has_met().
 */
bool sweep_next_file(struct sweep *sweep, struct node *file);
bool sweep_has_met(const struct sweep *sweep, const struct node *file);

struct piece {
	struct block block;  /* with a checksum, even if the index has none */
	const uint8_t *data; /* block.bytes of the file, until the next call; NULL for a hole */
};

/*
 * Reads block @number of @file; go through a file's blocks in order. Gives -EIO, and a cause that
 * does not name the file, if it is damaged. After any other error the image cannot be read on.
 */
int sweep_read(struct sweep *sweep, const struct node *file, uint64_t number, struct piece *piece,
               struct error *error);

/* Whether sweep_read() found damage in the inode that @file names. */
bool sweep_found_damage(const struct sweep *sweep, const struct node *file);
