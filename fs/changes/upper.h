/*
 * The folder that takes the changes, on its disk. No link in it is ever followed. Results are 0 or
 * a descriptor, or a negative errno. One thread at a time may change it.
 *
 * A name beside its own whiteout wins, and if it is a folder hides the one below. So a whiteout can
 * always be made first, and each change has one step that a crash either precedes or follows.
 */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "base/error.h"

/* Makes the folder if it is missing, and locks it for as long as *@lock is open. */
int upper_open(const char *path, int *lock, struct error *error);

/* An O_PATH descriptor of what lies at @path below the root. */
int upper_find(int root, const char *path);

/* The rest take such descriptors for folders. */

struct new_file {
	mode_t mode;        /* with its type */
	const char *target; /* of a link */
	int flags;          /* with which a regular file is opened */
};

/* Gives a descriptor that is open for a regular file, and else O_PATH. */
int upper_create(int folder, const char *name, struct new_file file);

/* The same in a place that no mount shows. There is one draft at a time. */
int upper_create_draft(int root, struct new_file file);

/* Puts the draft at a name, or a hard link to it if it @stays. No folder shows a change. */
int upper_publish_draft(int root, int folder, const char *name, bool stays);
void upper_discard_draft(int root);

int upper_add_whiteout(int folder, const char *name);

/* Takes the whiteouts out of a subfolder, which must hide nothing by now. */
int upper_clear_whiteouts(int folder, const char *name);

int upper_set_mode(int file, mode_t mode);
int upper_set_times(int file, const struct timespec times[2]);
