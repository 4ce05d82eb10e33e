/* Reads every file of an image once, checked and unpacked, in the order of the disk. One thread. */
#pragma once

#include "base/progress.h"
#include "image/image.h"

struct tour;

/* Counts files and bytes in @progress, under @activity. NULL if memory runs out. */
struct tour *tour_new(struct image *image, struct progress *progress, const char *activity);
void tour_free(struct tour *tour);
DEFINE_AUTO(tour, tour_free);

/*
 * Moves to the next non-empty inode; false at the end, or after an index_outage(). Those that a
 * damaged part of the index hides are passed over: a walk of the tree finds them by
 * tour_has_met().
 */
bool tour_next_file(struct tour *tour, struct node *file);
bool tour_has_met(const struct tour *tour, const struct node *file);

struct tour_piece {
	struct block block;  /* with a checksum, even if the index has none */
	const uint8_t *data; /* block.bytes of the file, until the next call; NULL for a hole */
};

/*
 * Reads block @number of @file; go through a file's blocks in order. Gives -EIO, and a cause that
 * does not name the file, if it is damaged. After any other error the image cannot be read on.
 */
int tour_read(struct tour *tour, const struct node *file, uint64_t number, struct tour_piece *piece,
              struct error *error);

/* Whether tour_read() found damage in the inode that @file names. */
bool tour_found_damage(const struct tour *tour, const struct node *file);
