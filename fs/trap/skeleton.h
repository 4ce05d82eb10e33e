/*
 * The real folder that a dataset is served at, and the few real folders and links below it.
 *
 * We cannot change a process's working folder, nor send its call to another path. So what such a
 * call passes through is made real just before the kernel goes on with it. These folders cannot be
 * listed, so a process that we do not serve gets an error and not an empty dataset.
 *
 * All that we make is marked. Every `run` holds a shared lock on the root, and the last removes
 * what is marked, whoever made it.
 */
#pragma once

#include "fs/dataset.h"

/* Makes the root if it is missing. Gives the descriptor that holds the lock. */
int skeleton_open(const char *folder, char root[PATH_MAX], struct error *error);
void skeleton_close(int lock, const char *root);

/* Makes a folder or a link real, and the folders above it. A failure is logged. */
int skeleton_add(const char *root, struct dataset *dataset, const struct node *node);

/* One that has been added. */
int skeleton_open_folder(const char *root, struct dataset *dataset, const struct node *folder);

/* Where the job finds the node. */
int skeleton_path(const char *root, struct dataset *dataset, const struct node *node,
                  char path[PATH_MAX]);
