/* Puts the source folders, or the prefix, into the tree. Links follow docs/packing.md. */
#pragma once

#include "pack/packer.h"

int scan_folders(struct packer *packer, struct error *error);
int scan_bucket(struct packer *packer, struct error *error);

/* Fails after a signal, and once a listing has outgrown its memory. */
int scan_may_go_on(const struct packer *packer, const char *path, struct error *error);
